//! The client's side of a login, for a node that calls another.

use parking_lot::Mutex;

use super::{MALFORMED, Refused, scram};
use crate::config::{Login, Mechanism, Secret};

#[derive(Debug)]
pub struct Claimant {
    pub login: Login,
    /// Salting takes milliseconds, and each server's salt is the same each time.
    salted: Mutex<Vec<Salted>>,
}

struct Salted {
    salt: Vec<u8>,
    iterations: i32,
    password: Vec<u8>,
}

impl std::fmt::Debug for Salted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Secret::default().fmt(f)
    }
}

const REMEMBERED_SALTS: usize = 16;

impl Claimant {
    pub fn new(login: Login) -> Self {
        Self { login, salted: Mutex::default() }
    }

    /// `exchange` sends one message and returns the server's.
    pub async fn log_in<F, E>(&self, mut exchange: impl FnMut(String) -> F) -> Result<(), E>
    where
        F: Future<Output = Result<Vec<u8>, E>>,
        E: From<Refused>,
    {
        let Login { mechanism, user, password: Secret(password) } = &self.login;
        let Mechanism::Scram(hash) = *mechanism else {
            return exchange(format!("\0{user}\0{password}")).await.map(drop);
        };
        let greeting = scram::greet(user, &scram::nonce());
        let challenge = String::from_utf8(exchange(greeting.clone()).await?).map_err(|_| MALFORMED)?;
        let (proof, expected) = scram::prove(hash, &greeting, &challenge, |salt, iterations| {
            let mut known = self.salted.lock();
            if let Some(known) = known.iter().find(|it| it.salt == salt && it.iterations == iterations) {
                return known.password.clone();
            }
            let password = scram::salted_password(hash, password, salt, iterations);
            known.truncate(REMEMBERED_SALTS - 1);
            known.insert(0, Salted { salt: salt.into(), iterations, password: password.clone() });
            password
        })?;
        match exchange(proof).await?.split(|byte| *byte == b',').next() == Some(expected.as_bytes()) {
            true => Ok(()),
            false => Err(Refused("the server does not know the password").into()),
        }
    }
}
