//! The regular expressions with which clients match topic names and transactional ids.
//!
//! An expression is compiled to a DFA of bounded size, so a match takes one step for each byte of the name,
//! whatever the expression. Some ordinary expressions, such as `.*a.*|.*b.*|...`, have no DFA that small. If
//! such an expression is short, it is matched by simulating its NFA. Otherwise it is refused when a client
//! first sends it.

use regex_automata::dfa::{Automaton, StartKind, dense, sparse};
use regex_automata::nfa::thompson::pikevm::PikeVM;
use regex_automata::nfa::thompson::{self, WhichCaptures};
use regex_automata::util::{start, syntax};
use regex_automata::{Anchored, Input, MatchKind};

/// What one NFA state counts for against `max.regex.bytes` if the NFA is simulated. The charge is high to
/// bound the time of a match, since each byte of a name can take a step in every state.
const SIMULATED_STATE_BYTES: usize = 8 << 10;

/// A compiled regular expression, which matches whole names only.
#[derive(Debug)]
pub struct CompiledRegex {
    engine: RegexEngine,
    is_ascii: bool,
}

/// How an expression is matched.
#[derive(Debug)]
enum RegexEngine {
    Dfa(Box<sparse::DFA<Vec<u8>>>),
    Nfa(PikeVM),
}

/// Why a regular expression was refused. The text goes to the client.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RegexError {
    #[error("The pattern is invalid: {0}.")]
    Invalid(String),
    #[error("The pattern is too complex for max.regex.bytes.")]
    TooComplex,
}

impl CompiledRegex {
    /// Compiles an expression in RE2's syntax, within `max_bytes` of memory. That may take a second, so it
    /// must not run on an async worker.
    pub fn compile(text: &str, max_bytes: usize) -> Result<Self, RegexError> {
        Self::compile_within(text, max_bytes, max_bytes / SIMULATED_STATE_BYTES)
    }

    /// Compiles an expression that a group has already stored, perhaps under an earlier release. Unlike
    /// [`Self::compile`], it sets no limit on the states of a simulated NFA, so matching may be slow.
    pub fn compile_stored(text: &str, max_bytes: usize) -> Result<Self, RegexError> {
        Self::compile_within(text, max_bytes, usize::MAX)
    }

    fn compile_within(text: &str, max_bytes: usize, max_simulated_states: usize) -> Result<Self, RegexError> {
        let parse = |text: &str| {
            syntax::parse_with(text, &syntax::Config::new().unicode(false).utf8(false)).map_err(|error| {
                // Keep only the last line of the parser's message, because the earlier lines quote the whole
                // expression.
                let message = error.to_string();
                RegexError::Invalid(
                    message.lines().last().unwrap_or_default().trim_start_matches("error: ").into(),
                )
            })
        };
        // Parse the expression on its own first, because an invalid one such as `a)(b` becomes valid once it
        // is wrapped in a group.
        let plain = with_ascii_classes(unquote(text));
        let whole = parse(&plain).and_then(|_| parse(&format!(r"\A(?:{plain})\z")))?;
        let options = thompson::Config::new().utf8(false).which_captures(WhichCaptures::None);
        let nfa = thompson::Compiler::new()
            .configure(options.nfa_size_limit(Some(max_bytes / 4)))
            .build_from_hir(&whole);
        let nfa = nfa.map_err(|_| RegexError::TooComplex)?;
        let options = dense::Config::new()
            .start_kind(StartKind::Anchored)
            .match_kind(MatchKind::All)
            .accelerate(false)
            .determinize_size_limit(Some(max_bytes / 4))
            .dfa_size_limit(Some(max_bytes));
        let dfa = dense::Builder::new().configure(options).build_from_nfa(&nfa).ok();
        let engine = match dfa.and_then(|dfa| dfa.to_sparse().ok()) {
            Some(automaton) => RegexEngine::Dfa(automaton.into()),
            None if nfa.states().len() > max_simulated_states => return Err(RegexError::TooComplex),
            None => RegexEngine::Nfa(PikeVM::new_from_nfa(nfa).map_err(|_| RegexError::TooComplex)?),
        };
        Ok(Self { engine, is_ascii: text.is_ascii() })
    }

    /// Whether the pattern matches the whole of `name`.
    pub fn is_match(&self, name: &str) -> bool {
        // An ASCII expression cannot tell non-ASCII characters apart. So it is given only the first byte of
        // each character, and `.` then matches one whole character.
        let is_shown = |(at, _): &(usize, u8)| !self.is_ascii || name.is_char_boundary(*at);
        let bytes = name.bytes().enumerate().filter(is_shown).map(|(_, byte)| byte);
        match &self.engine {
            RegexEngine::Dfa(automaton) => {
                let start = automaton.start_state(&start::Config::new().anchored(Anchored::Yes));
                let end = bytes
                    .fold(start.expect("the DFA was built with an anchored start"), |state, byte| {
                        automaton.next_state(state, byte)
                    });
                automaton.is_match_state(automaton.next_eoi_state(end))
            }
            RegexEngine::Nfa(machine) => machine.is_match(
                &mut machine.create_cache(),
                Input::new(&Vec::from_iter(bytes)).anchored(Anchored::Yes),
            ),
        }
    }

    /// Whether matching even a few names may take too long for an async worker.
    pub fn is_slow(&self) -> bool {
        matches!(self.engine, RegexEngine::Nfa(_))
    }

    pub fn memory_bytes(&self) -> usize {
        match &self.engine {
            RegexEngine::Dfa(automaton) => automaton.memory_usage(),
            RegexEngine::Nfa(machine) => machine.get_nfa().memory_usage(),
        }
    }
}

/// Replaces each `\Q...\E` with its escaped text. Java's `Pattern.quote` writes that syntax, which RE2
/// accepts and our parser does not.
fn unquote(pattern: &str) -> String {
    let mut parts = pattern.split("\\Q");
    let mut plain = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (quoted, rest) = part.split_once("\\E").unwrap_or((part, ""));
        plain += &regex_lite::escape(quoted);
        plain += rest;
    }
    plain
}

/// Replaces the Unicode classes of letters and numbers with those of ASCII. They match the same names, because a
/// topic's name is ASCII, and the program needs no Unicode tables for them.
fn with_ascii_classes(pattern: String) -> String {
    let classes = [("L", "alpha"), ("Lu", "upper"), ("Ll", "lower"), ("N", "digit"), ("Nd", "digit")];
    classes.into_iter().fold(pattern, |pattern, (unicode, ascii)| {
        let ascii = format!("[[:{ascii}:]]");
        let pattern = pattern.replace(&format!(r"\p{{{unicode}}}"), &ascii);
        if unicode.len() == 1 { pattern.replace(&format!(r"\p{unicode}"), &ascii) } else { pattern }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compile(text: &str) -> Result<CompiledRegex, RegexError> {
        CompiledRegex::compile(text, 8 << 20)
    }

    #[test]
    fn a_pattern_must_match_the_whole_name() {
        for (pattern, name, matches) in [
            ("a|ab", "ab", true),
            ("a", "ab", false),
            ("b", "ab", false),
            (r"^(?i)ORDERS\.\w+-\d{2}$", "orders.eu-07", true),
            (r"\Qa.b\E.*?", "a.bc", true),
            (r"\Qa.b\E", "axb", false),
            (r"\p{Lu}\pL+[-\p{Nd}]*", "Ab-1", true),
            (r"\p{Ll}", "A", false),
            ("id-.", "id-é", true),
            ("id-..", "id-é", false),
            ("é.*", "é1", true),
        ] {
            assert_eq!(compile(pattern).unwrap().is_match(name), matches, "{pattern} on {name}");
        }
    }

    #[test]
    fn costly_patterns_are_made_cheap_or_refused() {
        assert!(compile(&"()".repeat(8000)).unwrap().is_match(""));
        let repetitive = compile("(?:.*){5000}x").unwrap();
        assert!(repetitive.is_match("topic-x") && repetitive.memory_bytes() < 1000);
        let listed: Vec<_> = (0..1000).map(|number| format!("(orders-{number}-from-the-shop)")).collect();
        assert!(compile(&listed.join("|")).unwrap().is_match("orders-999-from-the-shop"));
        let words: Vec<_> = ('a'..='z').map(|letter| format!(".*{letter}-orders.*")).collect();
        let words = compile(&words.join("|")).unwrap();
        assert!(words.is_slow() && words.is_match("eu.k-orders.1") && !words.is_match("eu.orders"));
        assert!(
            compile(".*a.{40}").is_ok_and(|regex| regex.is_match(&"a".repeat(41))
                && !regex.is_match(&("a".repeat(41) + &"b".repeat(41))))
        );
        assert!(CompiledRegex::compile_stored(".*a.{4000}", 8 << 20).is_ok());
        for explosive in [".*a.{4000}", "((a{1000}){1000}){1000}"] {
            assert_eq!(compile(explosive).unwrap_err(), RegexError::TooComplex, "{explosive}");
        }
    }
}
