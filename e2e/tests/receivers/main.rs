//! Delivery to receivers as they really are: nginx, a forward proxy, odd certificates and untidy answers.

mod answers;
mod certificates;
mod headers;
mod http2;
mod nginx;
mod patience;
mod proxy;
mod support;
mod tls;
