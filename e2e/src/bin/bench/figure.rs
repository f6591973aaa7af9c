//! How a figure is written.

/// A figure, and whether it meets the target if there is one. `None` if it could not be measured.
pub type Figure = Option<(String, Option<bool>)>;

/// A whole number with commas between the thousands.
pub fn grouped(number: f64) -> String {
    match number.round() as u64 {
        small @ ..1000 => small.to_string(),
        large => format!("{},{:03}", grouped((large / 1000) as f64), large % 1000),
    }
}
