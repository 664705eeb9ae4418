//! From a certificate to a user's name.

use std::str::FromStr;
use std::sync::LazyLock;

use regex_lite::Regex;
use rustls::CommonState;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::TlsError;

/// The subject of the other side's certificate, as RFC 4514 and Kafka write it: `CN=alice,O=Example`.
pub fn subject(connection: &CommonState) -> Option<String> {
    subject_of(connection.peer_certificates()?.first()?)
}

pub(super) fn subject_of(certificate: &[u8]) -> Option<String> {
    let subject = Certificate::from_der(certificate).ok()?.tbs_certificate().subject().to_string();
    Some(subject).filter(|subject| !subject.is_empty())
}

/// Kafka's `ssl.principal.mapping.rules`: `RULE:pattern/replacement/`, perhaps with `L` or `U`, or `DEFAULT`.
#[derive(Debug, Clone)]
pub struct PrincipalRules(Vec<Option<Rule>>);

#[derive(Debug, Clone)]
struct Rule {
    pattern: Regex,
    replacement: String,
    case: String,
}

impl PrincipalRules {
    /// By the first rule that matches.
    pub fn name(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let Some(Rule { pattern, replacement, case }) = rule else { return Some(subject.to_owned()) };
            let mut name = String::new();
            pattern.captures(subject)?.expand(replacement, &mut name);
            Some(match case.as_str() {
                "L" => name.to_lowercase(),
                "U" => name.to_uppercase(),
                _ => name,
            })
        })
    }
}

impl FromStr for PrincipalRules {
    type Err = TlsError;

    fn from_str(mut text: &str) -> Result<Self, TlsError> {
        static GROUP: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$(\d)").expect("it is a constant"));
        static RULE: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)")
                .expect("it is a constant")
        });
        let mut rules = Vec::new();
        while !text.trim().is_empty() {
            let found =
                RULE.captures(text).ok_or_else(|| TlsError("expected DEFAULT or RULE:pattern/replacement/".into()))?;
            text = &text[found[0].len()..];
            let rule = |pattern: regex_lite::Match| {
                // Alone first, or `a)|(b` would pair with the brackets around it and match part of a subject.
                let whole = Regex::new(pattern.as_str()).and_then(|alone| Regex::new(&format!("^(?:{alone})$")));
                let pattern = whole.map_err(|cause| TlsError(cause.to_string()))?;
                // To Java, `$1_a` is group 1 and then text.
                let replacement = GROUP.replace_all(&found[2], "$${$1}").replace("\\/", "/");
                Ok::<_, TlsError>(Rule { pattern, replacement, case: found[3].into() })
            };
            rules.push(found.get(1).map(rule).transpose()?);
        }
        Ok(Self(rules))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_names_the_user() {
        let text = r"RULE:^CN=(.*?),OU=Jobs.*$/$1_job/, RULE:CN=([^,]*),O=a\/b/$1/L,DEFAULT";
        let name = |subject| text.parse::<PrincipalRules>().unwrap().name(subject).unwrap();
        assert_eq!(name("CN=Bill,OU=Jobs,O=X"), "Bill_job");
        assert_eq!(name("CN=Ann,O=a/b"), "ann");
        assert_eq!(name("CN=Ann,O=a/bc"), "CN=Ann,O=a/bc");
        assert_eq!("RULE:CN=a/b/".parse::<PrincipalRules>().unwrap().name("CN=c"), None);
        assert!("RULE:CN=(a/b/".parse::<PrincipalRules>().is_err() && "CN=a".parse::<PrincipalRules>().is_err());
    }

    #[test]
    fn a_pattern_cannot_get_out_of_matching_the_whole_subject() {
        assert!("RULE:CN=A)|(CN=B/admin/".parse::<PrincipalRules>().is_err());
        assert_eq!("RULE:CN=A|CN=B/admin/".parse::<PrincipalRules>().unwrap().name("CN=Ann"), None);
    }
}
