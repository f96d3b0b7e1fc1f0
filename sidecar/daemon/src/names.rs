//! Names of services, namespaces and workloads.

use std::fmt;

use crate::limits::NAME_BYTES;

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.')
}

/// Refuses what could not stand in a URL, a log line or a table as it is.
pub fn check(name: &str) -> Result<(), String> {
    if (1..=NAME_BYTES).contains(&name.len()) && name.chars().all(is_name_character) {
        return Ok(());
    }
    let shown: String = name.chars().take(NAME_BYTES).collect();
    Err(format!(
        "{shown:?} is not a valid name: use 1 to {NAME_BYTES} letters, digits, `-`, `_` or `.`"
    ))
}

/// Makes a valid name of what a program calls itself, which its user may never have chosen.
pub fn tidy(text: &str) -> String {
    let keep = |c| if is_name_character(c) { c } else { '_' };
    match text {
        "" => "unnamed".to_owned(),
        _ => text.chars().take(NAME_BYTES).map(keep).collect(),
    }
}

/// A service or a workload, with its namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qualified {
    pub namespace: String,
    pub name: String,
}

impl Qualified {
    pub fn new(namespace: &str, name: &str) -> Result<Self, String> {
        check(namespace)?;
        check(name)?;
        Ok(Self::known(namespace, name))
    }

    /// For names that were checked when they came in.
    pub fn known(namespace: &str, name: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        }
    }

    /// Reads `namespace/name`, or `name` in the namespace `home`.
    pub fn parse(text: &str, home: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').unwrap_or((home, text));
        Self::new(namespace, name)
    }
}

impl fmt::Display for Qualified {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bare_name_is_in_the_callers_namespace() {
        assert_eq!(Qualified::parse("a", "home").unwrap().to_string(), "home/a");
        assert_eq!(
            Qualified::parse("away/a", "home").unwrap().to_string(),
            "away/a"
        );
    }

    #[test]
    fn names_that_would_not_stay_text_are_refused() {
        for text in [
            "",
            "/a",
            "a/",
            "a/b/c",
            "a b",
            "a\n",
            "\x1b[2J",
            &"a".repeat(254),
        ] {
            assert!(Qualified::parse(text, "home").is_err(), "{text:?}");
        }
    }

    #[test]
    fn any_program_name_can_be_tidied_into_a_valid_one() {
        for text in ["", "my script.py", "\x1b[2J", &"é".repeat(400)] {
            assert_eq!(check(&tidy(text)), Ok(()));
        }
    }
}
