//! Reads a secret from the user. A secret need never be an argument, which other users of the machine can
//! see.

use std::io::{self, IsTerminal};

/// Prompts twice for a secret on a terminal, and otherwise reads the next line of standard input. `what`
/// names the secret, such as `password`.
pub fn read_secret(what: &str) -> Result<String, String> {
    let unreadable = |error: io::Error| format!("cannot read the {what}: {error}; give it on standard input");
    let secret = if io::stdin().is_terminal() {
        let prompt = if what == "password" { "Password: ".into() } else { format!("{what}: ") };
        let typed = rpassword::prompt_password(prompt).map_err(unreadable)?;
        if typed != rpassword::prompt_password("Again: ").map_err(unreadable)? {
            return Err(format!("the {what}s differ; try again"));
        }
        typed
    } else {
        io::stdin().lines().next().transpose().map_err(unreadable)?.unwrap_or_default()
    };
    if secret.is_empty() {
        Err(format!("the {what} is empty; give one on standard input"))
    } else {
        Ok(secret)
    }
}
