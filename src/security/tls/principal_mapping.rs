//! Maps a client's certificate to a user name. The certificate's subject is formatted as Java formats it (RFC
//! 2253), and then rewritten by `ssl.principal.mapping.rules`.

use std::fmt::Write;

use regex_lite::Regex;
use x509_parser::asn1_rs::{FromDer, ToDer};
use x509_parser::certificate::X509Certificate;
use x509_parser::x509::AttributeTypeAndValue;

/// The attribute types that RFC 2253 writes by name. Any other is written as its OID, with the value in
/// hexadecimal.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.25", "DC"),
    ("0.9.2342.19200300.100.1.1", "UID"),
];

/// Returns the subject of a DER certificate, such as `CN=ann,O=example`, or `None` if it cannot be parsed.
pub(super) fn distinguished_name(certificate: &[u8]) -> Option<String> {
    let (_, certificate) = X509Certificate::from_der(certificate).ok()?;
    let parts = certificate
        .subject()
        .iter()
        .map(|part| Some(part.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+")));
    let mut parts = parts.collect::<Option<Vec<_>>>()?;
    parts.reverse();
    Some(parts.join(","))
}

fn attribute(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let oid = attribute.attr_type().to_id_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == oid).map(|(_, keyword)| *keyword);
    let mut text = format!("{}=", keyword.unwrap_or(&oid));
    let Some(value) = attribute.as_str().ok().filter(|_| keyword.is_some()) else {
        text.push('#');
        attribute
            .attr_value()
            .to_der_vec()
            .ok()?
            .iter()
            .try_for_each(|byte| write!(text, "{byte:02x}"))
            .ok()?;
        return Some(text);
    };
    let inner = value.len() - value.trim_start_matches(' ').len()..value.trim_end_matches(' ').len();
    for (at, c) in value.char_indices() {
        if ",=+<>#;\"\\".contains(c) || !inner.contains(&at) {
            text.push('\\');
        }
        text.push(c);
    }
    Some(text)
}

#[derive(Debug)]
enum MappingRule {
    Default,
    Replace { whole: Regex, replacement: String, case: Option<char> },
}

/// The parsed value of `ssl.principal.mapping.rules`.
#[derive(Debug)]
pub struct PrincipalMappingRules(Vec<MappingRule>);

impl PrincipalMappingRules {
    pub fn parse(text: &str) -> Result<Self, String> {
        let is_between = |c: char| c == ',' || c.is_whitespace();
        let mut rest = text.trim_start_matches(is_between);
        let mut rules = Vec::new();
        while !rest.is_empty() {
            let (rule, after) = rule(rest).ok_or(format!(
                "ssl.principal.mapping.rules: {rest:?} must begin with DEFAULT or \
                 RULE:pattern/replacement/[LU], and the pattern cannot look ahead or behind"
            ))?;
            rules.push(rule);
            rest = after.trim_start_matches(is_between);
        }
        Ok(Self(if rules.is_empty() { vec![MappingRule::Default] } else { rules }))
    }

    /// Returns the user name given by the first rule that matches the whole distinguished name, or `None` if
    /// no rule matches.
    pub fn apply(&self, name: &str) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let MappingRule::Replace { whole, replacement, case } = rule else { return Some(name.into()) };
            let mut user = String::new();
            whole.captures(name)?.expand(replacement, &mut user);
            Some(match case {
                Some('L') => user.to_lowercase(),
                Some(_) => user.to_uppercase(),
                None => user,
            })
        })
    }
}

/// Parses the rule at the start of `text`, and returns it with the remaining text.
fn rule(text: &str) -> Option<(MappingRule, &str)> {
    if let Some(rest) = text.strip_prefix("DEFAULT") {
        return Some((MappingRule::Default, rest));
    }
    let (pattern, rest) = up_to_slash(text.strip_prefix("RULE:")?)?;
    let (replacement, rest) = up_to_slash(rest)?;
    let case = rest.chars().next().filter(|c| ['L', 'U'].contains(c));
    let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$"))).ok()?;
    // Java reads `$1x` as the first group followed by an x, but the regex crate reads it as a group named
    // `1x`. So group numbers are rewritten as `${1}`.
    let mut braced = String::new();
    let mut chars = replacement.chars().peekable();
    while let Some(c) = chars.next() {
        match if c == '\\' { chars.next() } else { None } {
            Some('$') => braced += "$$",
            Some(escaped) => braced.push(escaped),
            None if let Some(digit) = chars.next_if(|next| c == '$' && next.is_ascii_digit()) => {
                braced += &format!("${{{digit}}}")
            }
            None => braced.push(c),
        }
    }
    Some((MappingRule::Replace { whole, replacement: braced, case }, &rest[usize::from(case.is_some())..]))
}

/// Splits `text` at the first slash that is not escaped.
fn up_to_slash(text: &str) -> Option<(&str, &str)> {
    let mut escaped = false;
    text.split_once(|c| {
        let ends = c == '/' && !escaped;
        escaped = c == '\\' && !escaped;
        ends
    })
}
