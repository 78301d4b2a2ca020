//! The system's trusted certificates, read once and while the first connection is being made.
//!
//! Reading them takes as long as all the rest of a start and a turn.

use std::sync::{Arc, Mutex, Once};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;

use crate::error::lock;

/// Passes every check on to the platform's verifier.
#[derive(Debug)]
pub struct Trust {
    provider: Arc<CryptoProvider>,
    verifier: Mutex<Option<Arc<Verifier>>>,
    begun: Once,
}

impl Trust {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            provider: aws_lc_rs::default_provider().into(),
            verifier: Mutex::default(),
            begun: Once::new(),
        })
    }

    pub fn config(self: &Arc<Self>) -> Result<ClientConfig, Error> {
        let builder =
            ClientConfig::builder_with_provider(self.provider.clone()).with_safe_default_protocol_versions()?;
        let mut config = builder.dangerous().with_custom_certificate_verifier(self.clone()).with_no_client_auth();
        config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        Ok(config)
    }

    /// For when a handshake is about to begin. Any failure is met again there.
    pub fn prepare(self: &Arc<Self>) {
        self.begun.call_once(|| {
            let trust = self.clone();
            tokio::task::spawn_blocking(move || trust.verifier());
        });
    }

    fn verifier(&self) -> Result<Arc<Verifier>, Error> {
        match &mut *lock(&self.verifier) {
            Some(verifier) => Ok(verifier.clone()),
            unread => Ok(unread.insert(Verifier::new(self.provider.clone())?.into()).clone()),
        }
    }
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verifier()?.verify_server_cert(own, intermediates, name, ocsp, now)
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier()?.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verifier()?.verify_tls13_signature(message, certificate, signature)
    }

    /// The first message of a handshake has these, so they must not wait for the certificates.
    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
