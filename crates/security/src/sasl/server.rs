use std::sync::LazyLock;

use super::credential::{client_key, xor};
use super::message::{attributes, decode, encode, nonce, text, unescape};
use super::{Credential, Hash, ITERATIONS, Mechanism, SaslError};

const OTHER_IDENTITY: SaslError = SaslError::Malformed("a user cannot act as another");

/// A broker's side of a login, which awaits the client's next message.
pub struct Challenge(Stage);

enum Stage {
    First(Mechanism),
    Proof { user: String, credential: Credential, header: String, nonce: String, transcript: String },
}

pub enum Verdict {
    Continue(Challenge),
    Admit(String),
}

impl Challenge {
    pub fn new(mechanism: Mechanism) -> Self {
        Self(Stage::First(mechanism))
    }

    /// Whether hearing the next message takes a millisecond or more.
    pub fn is_slow(&self) -> bool {
        matches!(self.0, Stage::First(Mechanism::Plain))
    }

    /// Gives the answer too.
    pub fn hear(
        self,
        message: &[u8],
        find: impl Fn(&str, Hash) -> Option<Credential>,
    ) -> Result<(Verdict, Vec<u8>), SaslError> {
        let message = text(message)?;
        match self.0 {
            Stage::First(Mechanism::OAuthBearer) => Err(SaslError::UnknownMechanism),
            Stage::First(Mechanism::Plain) => Ok((Verdict::Admit(check_plain(message, find)?), Vec::new())),
            Stage::First(Mechanism::Scram(hash)) => {
                let [binding, identity, first] = *message.splitn(3, ',').collect::<Vec<_>>() else {
                    return Err(SaslError::Malformed("it has no header"));
                };
                if !["n", "y"].contains(&binding) {
                    return Err(SaslError::Malformed("channel binding is not supported"));
                }
                let [name, theirs] = attributes(first, ["n=", "r="])?;
                if !identity.is_empty() && identity.strip_prefix("a=") != Some(name) {
                    return Err(OTHER_IDENTITY);
                }
                let (user, nonce) = (unescape(name)?, format!("{theirs}{}", nonce()));
                let credential = find(&user, hash).unwrap_or_else(|| decoy(&user, hash));
                let challenge = format!("r={nonce},s={},i={}", encode(&credential.salt), credential.iterations);
                let (header, transcript) = (encode(format!("{binding},{identity},")), format!("{first},{challenge}"));
                let next = Self(Stage::Proof { user, credential, header, nonce, transcript });
                Ok((Verdict::Continue(next), challenge.into()))
            }
            Stage::Proof { user, credential, header, nonce, transcript } => {
                let (last, proof) = message.rsplit_once(",p=").ok_or(SaslError::Malformed("it has no proof"))?;
                let [their_header, their_nonce] = attributes(last, ["c=", "r="])?;
                // librdkafka before 2.6.1 puts its own nonce in front once more.
                if their_header != header || !their_nonce.ends_with(&nonce) {
                    return Err(SaslError::Malformed("it does not follow from the first"));
                }
                let sign = |key| credential.hash.mac(key, format!("{transcript},{last}").as_bytes());
                let (proof, signature) = (decode(proof)?, sign(&credential.stored_key));
                if proof.len() != signature.len() || !credential.has_client_key(&xor(&proof, &signature)) {
                    return Err(SaslError::WrongPassword);
                }
                Ok((Verdict::Admit(user), format!("v={}", encode(sign(&credential.server_key))).into()))
            }
        }
    }
}

fn check_plain(message: &str, find: impl Fn(&str, Hash) -> Option<Credential>) -> Result<String, SaslError> {
    let [identity, user, password] = *message.splitn(4, '\0').collect::<Vec<_>>() else {
        return Err(SaslError::Malformed("it does not have three parts"));
    };
    if !identity.is_empty() && identity != user {
        return Err(OTHER_IDENTITY);
    }
    let found = find(user, Hash::Sha512).or_else(|| find(user, Hash::Sha256));
    let credential = found.unwrap_or_else(|| decoy(user, Hash::Sha512));
    let salted = credential.hash.salt_password(password.as_bytes(), &credential.salt, credential.iterations);
    let is_right = credential.has_client_key(&client_key(credential.hash, &salted));
    is_right.then(|| user.to_owned()).ok_or(SaslError::WrongPassword)
}

/// Makes an unknown user look like one with another password.
fn decoy(user: &str, hash: Hash) -> Credential {
    static KEY: LazyLock<[u8; 32]> = LazyLock::new(crate::random);
    let salt = hash.mac(&*KEY, user.as_bytes())[..24].to_vec();
    Credential::from_salted(hash, &crate::random::<32>(), salt, *ITERATIONS.start())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::sasl::Login;

    fn log_in(mechanism: Mechanism, known: (&str, &str), (user, password): (&str, &str)) -> Result<String, SaslError> {
        let find = |name: &str, hash| (name == known.0).then(|| Credential::new(hash, known.1));
        let (mut login, mut message) = match mechanism {
            Mechanism::Scram(hash) => Login::scram(hash, user, &password.into()),
            _ => Login::plain(user, &password.into()),
        };
        let mut challenge = Challenge::new(mechanism);
        loop {
            let (verdict, answer) = challenge.hear(&message, find)?;
            match (verdict, login.hear(&answer)?) {
                (Verdict::Continue(next), Some(reply)) => (challenge, (login, message)) = (next, reply),
                (Verdict::Admit(user), None) => return Ok(user),
                _ => panic!("the two sides disagree on whether they are done"),
            }
        }
    }

    #[test]
    fn the_client_gives_the_messages_of_rfc_7677() {
        let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
        let begin = || {
            let (login, first) = Login::scram_with(Hash::Sha256, "user", &"pencil".into(), nonce[..20].into());
            assert_eq!(first, b"n,,n=user,r=rOprNGfwEbeRWgbNEkqO");
            login.hear(format!("r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096").as_bytes()).unwrap().unwrap()
        };
        let expected = format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=");
        assert_eq!(begin().1, expected.as_bytes());
        assert!(begin().0.hear(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=").unwrap().is_none());
        assert!(matches!(begin().0.hear(b"v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="), Err(SaslError::Impostor)));
        assert!(matches!(begin().0.hear(b""), Err(SaslError::Impostor)));
    }

    #[test]
    fn a_recorded_proof_does_not_pass_twice() {
        let credential = Credential::new(Hash::Sha256, "secret");
        let hear = |challenge: Challenge, message: &[u8]| challenge.hear(message, |_, _| Some(credential.clone()));
        let (login, first) = Login::scram(Hash::Sha256, "ann", &"secret".into());
        let [(Verdict::Continue(real), answer), (Verdict::Continue(replayed), _)] =
            [(); 2].map(|()| hear(Challenge::new(Mechanism::Scram(Hash::Sha256)), &first).unwrap())
        else {
            panic!("one message was enough")
        };
        let (_, proof) = login.hear(&answer).unwrap().unwrap();
        assert!(hear(real, &proof).is_ok());
        assert!(hear(replayed, &proof).is_err());
    }

    #[test]
    fn a_proof_with_a_byte_too_many_is_wrong() {
        let hear = |challenge: Challenge, message: &[u8]| {
            challenge.hear(message, |_, hash| Some(Credential::new(hash, "secret")))
        };
        let (login, first) = Login::scram(Hash::Sha256, "ann", &"secret".into());
        let Ok((Verdict::Continue(challenge), salt)) = hear(Challenge::new(Mechanism::Scram(Hash::Sha256)), &first)
        else {
            panic!("one message was enough")
        };
        let (_, proof) = login.hear(&salt).unwrap().unwrap();
        let longer = [proof.strip_suffix(b"=").unwrap(), b"A"].concat();
        assert_eq!(hear(challenge, &longer).err(), Some(SaslError::WrongPassword));
    }

    proptest! {
        #![proptest_config(Config { cases: 12, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn only_the_right_name_and_password_pass(user in "[a-c,=2CD3 é]{1,8}", password in "\\PC{1,12}") {
            for mechanism in &Mechanism::ALL[..3] {
                let known = (&*user, &*password);
                assert_eq!(log_in(*mechanism, known, known), Ok(user.clone()));
                assert_eq!(log_in(*mechanism, known, (&user, &format!("{password}x"))), Err(SaslError::WrongPassword));
                assert_eq!(log_in(*mechanism, known, ("nobody", &password)), Err(SaslError::WrongPassword));
            }
            let credential = Credential::new(Hash::Sha512, &password);
            assert_eq!(credential.encode().parse(), Ok(credential));
        }
    }
}
