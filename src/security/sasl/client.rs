//! Implements the client side of SASL, for a node that calls another node and for the command line. Only the
//! command line uses OAUTHBEARER.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;

use super::token_source::TokenSource;
use super::{AuthenticationError, MALFORMED, scram};
use crate::config::{SaslCredentials, SaslMechanism, Secret, TokenRequest};
use crate::platform::blocking;

/// Authenticates connections with one set of credentials.
#[derive(Debug)]
pub struct SaslClient {
    login: Login,
    /// The salted passwords that were derived most recently. Deriving one takes milliseconds, and a server
    /// sends the same salt each time.
    salted: Mutex<Vec<SaltedPassword>>,
}

#[derive(Debug)]
enum Login {
    Password(SaslCredentials),
    Token(Arc<TokenSource>),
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
        Self { login: Login::Password(credentials), salted: Mutex::default() }
    }

    pub fn with_token(request: TokenRequest) -> Result<Self, String> {
        Ok(Self { login: Login::Token(TokenSource::new(request)?.into()), salted: Mutex::default() })
    }

    pub fn mechanism(&self) -> SaslMechanism {
        match &self.login {
            Login::Password(credentials) => credentials.mechanism,
            Login::Token(_) => SaslMechanism::OAuth,
        }
    }

    /// Runs the SASL exchange. `exchange` must send one message and return the server's. With SCRAM, this
    /// also fails if the server cannot prove that it knows the credential.
    pub async fn authenticate<F>(&self, mut exchange: impl FnMut(String) -> F) -> io::Result<()>
    where
        F: Future<Output = io::Result<Vec<u8>>>,
    {
        let SaslCredentials { mechanism, user, password: Secret(password), is_token, .. } = match &self.login
        {
            Login::Password(credentials) => credentials,
            Login::Token(source) => {
                let source = source.clone();
                let message = blocking(move || source.first_message())
                    .await
                    .map_err(|why| io::Error::new(io::ErrorKind::PermissionDenied, why))?;
                // The server's message is empty unless it refuses the token.
                let is_accepted = exchange(message).await?.is_empty();
                return if is_accepted {
                    Ok(())
                } else {
                    Err(AuthenticationError("it refuses the token").into())
                };
            }
        };
        let SaslMechanism::Scram(hash) = *mechanism else {
            return exchange(format!("\0{user}\0{password}")).await.map(drop);
        };
        let extension = if *is_token { ",tokenauth=true" } else { "" };
        let client_first = scram::client_first_message(user, &scram::nonce()) + extension;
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
