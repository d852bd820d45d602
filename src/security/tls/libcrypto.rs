//! Has AWS-LC build and verify a certification path. rustls uses that library for its cryptography, but its own
//! verifier takes only X.509 version 3.
//!
//! AWS-LC checks the signatures, the dates, which certificates may issue others, path lengths, name constraints,
//! policies and critical extensions. This file is the only one that calls its C interface.

use std::ffi::{c_int, c_ulong};
use std::ptr::{self, NonNull};

use aws_lc_sys as ffi;
use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, UnixTime};

/// The most certificate authorities between a certificate and its trust anchor.
const MAX_INTERMEDIATES: c_int = 8;

/// An object of AWS-LC's that is freed when this is dropped.
#[derive(Debug)]
struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

impl<T> Owned<T> {
    /// # Safety
    /// Unless it is null, `object` must be a new object that `free` frees.
    unsafe fn new(object: *mut T, free: unsafe extern "C" fn(*mut T)) -> Option<Self> {
        NonNull::new(object).map(|object| Self(object, free))
    }

    fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: `new` was promised that this function frees the object, and nothing else owns it.
        unsafe { (self.1)(self.as_ptr()) }
    }
}

/// A parsed certificate.
#[derive(Debug)]
pub(super) struct Certificate {
    pub der: CertificateDer<'static>,
    x509: Owned<ffi::X509>,
}

// SAFETY: an X509 belongs to no thread, and its reference count is atomic.
unsafe impl Send for Certificate {}
// SAFETY: this file only verifies with it. AWS-LC takes a lock for what it caches in the object meanwhile.
unsafe impl Sync for Certificate {}

impl Certificate {
    pub fn parse(der: &CertificateDer<'_>) -> Option<Self> {
        let mut start = der.as_ptr();
        let len = der.len().try_into().ok()?;
        // SAFETY: `start` points to `len` bytes, which the new object copies.
        let x509 = unsafe { Owned::new(ffi::d2i_X509(ptr::null_mut(), &mut start, len), ffi::X509_free) }?;
        Some(Self { der: der.clone().into_owned(), x509 })
    }

    /// Whether the names, key identifiers and key usage allow that this certificate has issued `other`. The
    /// signature is not checked.
    pub fn may_have_issued(&self, other: &Self) -> bool {
        // SAFETY: both objects are alive.
        unsafe { ffi::X509_check_issued(self.x509.as_ptr(), other.x509.as_ptr()) == ffi::X509_V_OK }
    }

    /// Whether this certificate is a certificate authority's, and its key has signed `other`.
    fn has_issued(&self, other: &Self) -> bool {
        // SAFETY: both objects are alive, and so is the key, which belongs to the first.
        unsafe {
            let key = ffi::X509_get0_pubkey(self.x509.as_ptr());
            self.may_have_issued(other)
                && ffi::X509_check_ca(self.x509.as_ptr()) == 1
                && !key.is_null()
                && ffi::X509_verify(other.x509.as_ptr(), key) == 1
        }
    }
}

/// Verifies a path from `leaf` to `anchor`, through any of `intermediates`. Returns the path without the
/// anchor, and with the leaf first.
pub(super) fn verify_path<'a>(
    leaf: &'a Certificate,
    intermediates: &'a [Certificate],
    anchor: &Certificate,
    now: UnixTime,
) -> Result<Vec<&'a Certificate>, CertificateError> {
    let out_of_memory = || CertificateError::ApplicationVerificationFailure;
    // SAFETY: each object is new, and is paired with the function that frees it. The context is declared last,
    // and so is freed before what it points to. The certificates outlive this block.
    unsafe {
        let store = Owned::new(ffi::X509_STORE_new(), ffi::X509_STORE_free).ok_or_else(out_of_memory)?;
        let sent = Owned::new(ffi::OPENSSL_sk_new_null(), ffi::OPENSSL_sk_free).ok_or_else(out_of_memory)?;
        let owned =
            Owned::new(ffi::X509_STORE_CTX_new(), ffi::X509_STORE_CTX_free).ok_or_else(out_of_memory)?;
        let context = owned.as_ptr();
        let is_set_up = ffi::X509_STORE_add_cert(store.as_ptr(), anchor.x509.as_ptr()) == 1
            && intermediates
                .iter()
                .all(|it| ffi::OPENSSL_sk_push(sent.as_ptr(), it.x509.as_ptr().cast()) > 0)
            && ffi::X509_STORE_CTX_init(context, store.as_ptr(), leaf.x509.as_ptr(), sent.as_ptr().cast())
                == 1;
        // Any policy will do. AWS-LC fails a chain that requires a policy unless it is told so. The object is
        // static, so the context cannot free it.
        let any_policy = ffi::OBJ_nid2obj(ffi::NID_any_policy);
        if !is_set_up
            || ffi::X509_VERIFY_PARAM_add0_policy(ffi::X509_STORE_CTX_get0_param(context), any_policy) != 1
        {
            return Err(out_of_memory());
        }
        // As in Java, any certificate in the trust store is an anchor, and not only a self-signed one.
        let flags =
            ffi::X509_V_FLAG_PARTIAL_CHAIN | ffi::X509_V_FLAG_TRUSTED_FIRST | ffi::X509_V_FLAG_POLICY_CHECK;
        ffi::X509_STORE_CTX_set_flags(context, flags as c_ulong);
        ffi::X509_STORE_CTX_set_depth(context, MAX_INTERMEDIATES);
        ffi::X509_STORE_CTX_set_time_posix(context, 0, now.as_secs() as i64);
        let is_namesake = leaf.may_have_issued(leaf) && anchor.has_issued(leaf);
        ffi::X509_STORE_CTX_set_verify_cb(
            context,
            Some(if is_namesake { excuse_namesake } else { excuse_anchor }),
        );
        let is_verified = ffi::X509_verify_cert(context) == 1;
        ffi::ERR_clear_error();
        if !is_verified {
            return Err(error_of(ffi::X509_STORE_CTX_get_error(context)));
        }
        let path = ffi::X509_STORE_CTX_get0_chain(context).cast();
        let is_on_path = |it: &&Certificate| {
            (0..ffi::OPENSSL_sk_num(path))
                .any(|at| ffi::OPENSSL_sk_value(path, at).cast() == it.x509.as_ptr())
        };
        Ok([leaf].into_iter().chain(intermediates.iter().filter(is_on_path)).collect())
    }
}

/// Decides whether a verification goes on after a fault. In RFC 5280 and in Java, a trust anchor is only a name
/// and a key, so its own dates, path length and extensions do not count. It must still be an authority.
///
/// A path that does not end at the anchor has failed before any of these faults is looked for.
unsafe extern "C" fn excuse_anchor(is_ok: c_int, context: *mut ffi::X509_STORE_CTX) -> c_int {
    const EXCUSED: [c_int; 4] = [
        ffi::X509_V_ERR_CERT_HAS_EXPIRED,
        ffi::X509_V_ERR_CERT_NOT_YET_VALID,
        ffi::X509_V_ERR_PATH_LENGTH_EXCEEDED,
        ffi::X509_V_ERR_UNHANDLED_CRITICAL_EXTENSION,
    ];
    // SAFETY: AWS-LC passes the context that it is verifying with.
    unsafe {
        let depth = ffi::X509_STORE_CTX_get_error_depth(context) as usize;
        let len = ffi::OPENSSL_sk_num(ffi::X509_STORE_CTX_get0_chain(context).cast());
        let is_anchor = depth > 0 && depth + 1 == len;
        (is_ok == 1 || (is_anchor && EXCUSED.contains(&ffi::X509_STORE_CTX_get_error(context)))).into()
    }
}

/// As [`excuse_anchor`], for a certificate that has its issuer's name, as many from tutorials do. AWS-LC takes
/// such a certificate for self-signed. The caller must have checked that the anchor has issued it.
unsafe extern "C" fn excuse_namesake(is_ok: c_int, context: *mut ffi::X509_STORE_CTX) -> c_int {
    // SAFETY: AWS-LC passes the context that it is verifying with.
    unsafe {
        match ffi::X509_STORE_CTX_get_error(context) {
            ffi::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT => 1,
            _ => excuse_anchor(is_ok, context),
        }
    }
}

fn error_of(code: c_int) -> CertificateError {
    match code {
        ffi::X509_V_ERR_CERT_HAS_EXPIRED => CertificateError::Expired,
        ffi::X509_V_ERR_CERT_NOT_YET_VALID => CertificateError::NotValidYet,
        ffi::X509_V_ERR_CERT_SIGNATURE_FAILURE => CertificateError::BadSignature,
        ffi::X509_V_ERR_UNHANDLED_CRITICAL_EXTENSION => CertificateError::UnhandledCriticalExtension,
        ffi::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT
        | ffi::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY
        | ffi::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT
        | ffi::X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN => CertificateError::UnknownIssuer,
        _ => {
            // SAFETY: for any code, AWS-LC returns a string that lives as long as the program.
            let why = unsafe { std::ffi::CStr::from_ptr(ffi::X509_verify_cert_error_string(code.into())) };
            super::trust::refusal(&why.to_string_lossy())
        }
    }
}
