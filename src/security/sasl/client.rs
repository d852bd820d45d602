//! Implements the client side of SASL PLAIN and SCRAM, for a node that calls another node and for the command
//! line.

use parking_lot::Mutex;

use super::{AuthenticationError, MALFORMED, scram};
use crate::config::{SaslCredentials, SaslMechanism, Secret};

/// Authenticates connections with one set of credentials.
#[derive(Debug)]
pub struct SaslClient {
    pub credentials: SaslCredentials,
    /// The salted passwords that were derived most recently. Deriving one takes milliseconds, and a server
    /// sends the same salt each time.
    salted: Mutex<Vec<SaltedPassword>>,
}

struct SaltedPassword {
    salt: Vec<u8>,
    iterations: i32,
    password: Vec<u8>,
}

impl std::fmt::Debug for SaltedPassword {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Secret::default().fmt(f)
    }
}

const REMEMBERED_SALTS: usize = 16;

impl SaslClient {
    pub fn new(credentials: SaslCredentials) -> Self {
        Self { credentials, salted: Mutex::default() }
    }

    /// Runs the SASL exchange. `exchange` must send one message and return the server's. With SCRAM, this
    /// also fails if the server cannot prove that it knows the credential.
    pub async fn authenticate<F, E>(&self, mut exchange: impl FnMut(String) -> F) -> Result<(), E>
    where
        F: Future<Output = Result<Vec<u8>, E>>,
        E: From<AuthenticationError>,
    {
        let SaslCredentials { mechanism, user, password: Secret(password), .. } = &self.credentials;
        let SaslMechanism::Scram(hash) = *mechanism else {
            return exchange(format!("\0{user}\0{password}")).await.map(drop);
        };
        let client_first = scram::client_first_message(user, &scram::nonce());
        let challenge = String::from_utf8(exchange(client_first.clone()).await?).map_err(|_| MALFORMED)?;
        let (proof, expected) =
            scram::client_final_message(hash, &client_first, &challenge, |salt, iterations| {
                let mut cache = self.salted.lock();
                if let Some(known) = cache.iter().find(|it| it.salt == salt && it.iterations == iterations) {
                    return known.password.clone();
                }
                let password = scram::salted_password(hash, password, salt, iterations);
                cache.truncate(REMEMBERED_SALTS - 1);
                cache.insert(0, SaltedPassword { salt: salt.into(), iterations, password: password.clone() });
                password
            })?;
        match exchange(proof).await?.split(|byte| *byte == b',').next() == Some(expected.as_bytes()) {
            true => Ok(()),
            false => Err(AuthenticationError("the server does not know the password").into()),
        }
    }
}
