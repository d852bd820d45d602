//! Parses JAAS, the syntax in which Kafka's SASL users are configured. No error quotes any of the text,
//! because the text holds passwords.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::vec::IntoIter;

use super::Secret;

/// One login module, which is written as `class flag key=value...;`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct LoginModule {
    pub class: String,
    pub options: BTreeMap<String, Secret>,
}

/// The login modules of a JAAS file, by the name of their section.
pub type Sections = BTreeMap<String, Vec<LoginModule>>;

#[derive(PartialEq)]
enum Token {
    Word(String),
    Sign(char),
}

type Tokens = Peekable<IntoIter<Token>>;

/// Parses the value of `sasl.jaas.config`, which is a list of login modules.
pub fn parse_modules(text: &str) -> Result<Vec<LoginModule>, &'static str> {
    let mut tokens = tokenize(text)?;
    let mut modules = Vec::new();
    while tokens.peek().is_some() {
        modules.push(module(&mut tokens)?);
    }
    Ok(modules)
}

/// Parses a JAAS file, which is any number of sections of the form `Name { module... };`.
pub fn parse_sections(text: &str) -> Result<Sections, &'static str> {
    let mut tokens = tokenize(text)?;
    let mut sections = Sections::new();
    while let Some(first) = tokens.next() {
        let (Token::Word(name), Some(Token::Sign('{'))) = (first, tokens.next()) else {
            return Err("a section must begin with its name and `{`");
        };
        let mut modules = Vec::new();
        while tokens.next_if_eq(&Token::Sign('}')).is_none() {
            modules.push(module(&mut tokens)?);
        }
        tokens.next_if_eq(&Token::Sign(';'));
        if modules.iter().flat_map(|it| it.options.values()).any(|value| value.0.contains("${")) {
            return Err(
                "`${` stands for a Java property, and there are none, so the value must be written out",
            );
        }
        if sections.insert(name, modules).is_some() {
            return Err("two sections have the same name");
        }
    }
    Ok(sections)
}

fn module(tokens: &mut Tokens) -> Result<LoginModule, &'static str> {
    let is_flag = |word: &str| {
        ["required", "requisite", "sufficient", "optional"].iter().any(|flag| flag.eq_ignore_ascii_case(word))
    };
    let class = match (tokens.next(), tokens.next()) {
        (Some(Token::Word(class)), Some(Token::Word(flag))) if is_flag(&flag) => class,
        _ => return Err("a login module must begin with its class and `required`"),
    };
    let mut options = BTreeMap::new();
    while tokens.next_if_eq(&Token::Sign(';')).is_none() {
        match (tokens.next(), tokens.next(), tokens.next()) {
            (Some(Token::Word(key)), Some(Token::Sign('=')), Some(Token::Word(value))) => {
                options.insert(key, Secret(value))
            }
            _ => return Err("a login module's options must be key=\"value\", and end with `;`"),
        };
    }
    Ok(LoginModule { class, options })
}

fn tokenize(text: &str) -> Result<Tokens, &'static str> {
    let mut rest = text.trim_start_matches('\u{feff}').trim_start();
    let mut tokens = Vec::new();
    while let Some(first) = rest.chars().next() {
        let after = &rest[first.len_utf8()..];
        rest = match first {
            '/' if after.starts_with('*') => after[1..].split_once("*/").ok_or("a comment does not end")?.1,
            '/' if after.starts_with('/') => after.trim_start_matches(|c| c != '\n' && c != '\r'),
            '{' | '}' | ';' | '=' => {
                tokens.push(Token::Sign(first));
                after
            }
            '"' | '\'' => {
                let (word, after) = quoted(after, first).ok_or("a quotation does not end on its line")?;
                tokens.push(Token::Word(word));
                after
            }
            _ => {
                let end = rest.find(|c: char| c.is_whitespace() || "{};=\"'".contains(c));
                let (word, after) = rest.split_at(end.unwrap_or(rest.len()));
                tokens.push(Token::Word(word.into()));
                after
            }
        }
        .trim_start();
    }
    Ok(tokens.into_iter().peekable())
}

/// Returns the unescaped text up to the closing quote, and the text after it. Returns `None` if the line ends
/// first.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let mut word = String::new();
    let mut chars = text.chars();
    loop {
        word.push(match chars.next()? {
            '\n' | '\r' => return None,
            '\\' => match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            },
            other if other == quote => return Some((word, chars.as_str())),
            other => other,
        });
    }
}
