//! Validates a destination's `auth.aws`.

use url::Url;

use super::account::Account;
use crate::Invalid;
use crate::invalid::require;
use crate::resource::AwsAuth;

/// What requests are signed for, and by whom.
#[derive(Clone, Debug)]
pub struct Aws {
    /// The region.
    pub region: String,
    /// The service's signing name.
    pub service: String,
    /// Where the keys come from.
    pub identity: AwsIdentity,
}

/// Where the keys for AWS come from.
#[derive(Clone, Debug)]
pub enum AwsIdentity {
    /// They are in the Secret of this name.
    Secret(String),
    /// STS gives them for a token of the account.
    Role {
        /// The role.
        arn: String,
        /// The account that the role trusts.
        account: Account,
        /// The region's STS.
        sts_url: Url,
    },
}

impl Aws {
    pub(super) fn compile(spec: &AwsAuth) -> Result<Self, Invalid> {
        for (field, name) in [("region", &spec.region), ("service", &spec.service)] {
            let is_plain = name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
            let cause = "must be 1 to 64 lower-case letters, digits and `-`";
            require(is_plain && (1..=64).contains(&name.len()), field, cause)?;
        }
        let identity = match (&spec.secret_ref, &spec.role_arn, &spec.service_account) {
            (Some(secret), None, None) => {
                require(!secret.name.is_empty(), "secretRef.name", "must not be empty")?;
                AwsIdentity::Secret(secret.name.clone())
            }
            (None, Some(arn), Some(account)) => {
                let is_role = arn.starts_with("arn:") && arn.contains(":role/") && arn.len() <= 1024;
                require(is_role, "roleArn", "must be a role's ARN, such as arn:aws:iam::111122223333:role/hub")?;
                let account = Account::for_aws(&account.name).map_err(|invalid| invalid.under("serviceAccount"))?;
                AwsIdentity::Role { arn: arn.clone(), account, sts_url: sts_url(&spec.region)? }
            }
            _ => return Err(Invalid::new("", "give secretRef, or else roleArn and serviceAccount")),
        };
        Ok(Self { region: spec.region.clone(), service: spec.service.clone(), identity })
    }
}

/// Only a region's name may stand in the host. With `s3-eu-west-1` there, it would be that of someone's bucket.
fn sts_url(region: &str) -> Result<Url, Invalid> {
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_region = region.rsplit_once('-').is_some_and(|(words, number)| {
        words.contains('-') && words.split('-').all(is_word) && number.parse::<u8>().is_ok()
    });
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let url = Url::parse(&format!("https://sts.{region}.{domain}/")).ok().filter(|_| is_region);
    url.ok_or_else(|| Invalid::new("region", "must be one of AWS's regions, such as eu-north-1, to assume a role"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_goes_only_to_a_host_of_sts() {
        for (region, host) in [
            ("eu-north-1", "sts.eu-north-1.amazonaws.com"),
            ("us-gov-west-1", "sts.us-gov-west-1.amazonaws.com"),
            ("cn-north-1", "sts.cn-north-1.amazonaws.com.cn"),
        ] {
            assert_eq!(sts_url(region).unwrap().host_str(), Some(host));
        }
        for region in ["s3", "s3-eu-west-1", "s3-website-us-east-1", "s3-external-1", "compute-1", "auto"] {
            assert!(sts_url(region).is_err(), "{region}");
        }
    }
}
