//! S3 and directories as stores, through the `object_store` crate.

use std::io::ErrorKind;
use std::ops::Range;
use std::path::{Path as FilePath, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{Error, GetOptions, ObjectStore, ObjectStoreExt, RetryConfig, StaticCredentialProvider};

use super::http::Connector;
use super::store::{Backend, Listing, StoreError, StoreResult};
use crate::config::RemoteConfig;
use crate::platform::blocking;

/// Every caller tries again later by itself, so a request need only get past a single bad response.
const MAX_RETRIES: usize = 3;
/// In a directory, an unfinished object that is this old has been left by a killed process.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);
/// The most that S3 lists, or deletes, at once.
const OBJECTS_PER_REQUEST: usize = 1000;
const MAX_ERROR_CHARS: usize = 600;

#[derive(Debug)]
struct CrateBackend {
    objects: Box<dyn ObjectStore>,
    /// What every key begins with.
    prefix: Path,
    /// The root of a store that is a directory.
    directory: Option<PathBuf>,
}

pub(super) fn open(url: &str, config: &RemoteConfig) -> Result<Arc<dyn Backend>, String> {
    let backend = match url.split_once("://") {
        Some(("s3", place)) => open_bucket(place, config),
        Some(("file", path)) if path.starts_with('/') => open_directory(path.as_ref()),
        _ => Err("a store is named as s3://bucket/prefix or file:///path".into()),
    };
    Ok(Arc::new(backend.map_err(|why| format!("cannot use the store {url:?}: {why}"))?))
}

/// It touches no file, so a mount that hangs or is missing cannot stop a start. The first upload creates the directory.
fn open_directory(path: &FilePath) -> Result<CrateBackend, String> {
    let prefix = Path::from_absolute_path(path).map_err(|error| error.to_string())?;
    let objects = Box::new(LocalFileSystem::new().with_fsync(true));
    Ok(CrateBackend { objects, prefix, directory: Some(path.into()) })
}

fn open_bucket(place: &str, config: &RemoteConfig) -> Result<CrateBackend, String> {
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        return Err("a bucket's name has only letters, digits and `-._`".into());
    }
    let prefix = Path::parse(prefix).map_err(|_| "the prefix has an empty part, or `.` or `..` as one")?;
    let retry =
        RetryConfig { max_retries: MAX_RETRIES, retry_timeout: config.request_timeout, ..Default::default() };
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_http_connector(Connector::new(config)?)
        .with_retry(retry)
        // The signature then covers each body's SHA-256, so the store refuses an object that was changed on its way.
        .with_unsigned_payload(false);
    if let Some(endpoint) = &config.endpoint {
        builder = builder.with_config(AmazonS3ConfigKey::S3Endpoint, endpoint);
    }
    if let Some(region) = &config.region {
        builder = builder.with_region(region);
    }
    check_endpoint(&builder)?;
    let objects = with_credentials(builder, config)?.build().map_err(|error| error.to_string())?;
    Ok(CrateBackend { objects: Box::new(objects), prefix, directory: None })
}

/// The crate panics on an endpoint or a region that it cannot put into a request.
fn check_endpoint(builder: &AmazonS3Builder) -> Result<(), String> {
    let get = |key| builder.get_config_value(&key);
    let is_plain =
        |text: &str, others: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c));
    if get(AmazonS3ConfigKey::Region).is_some_and(|region| region.is_empty() || !is_plain(&region, "-_.")) {
        return Err("the region must be a name such as eu-west-1".into());
    }
    let is_url = |endpoint: &String| {
        let has_scheme = endpoint.starts_with("http://") || endpoint.starts_with("https://");
        has_scheme && is_plain(endpoint, "-_.:/[]") && object_store::signer::Url::parse(endpoint).is_ok()
    };
    match get(AmazonS3ConfigKey::S3Endpoint).or_else(|| get(AmazonS3ConfigKey::Endpoint)).iter().all(is_url) {
        true => Ok(()),
        false => Err("the endpoint must be a URL such as https://s3.example.com:9000".into()),
    }
}

/// Left without keys, the crate would ask a metadata service for them. That must be the operator's choice.
fn with_credentials(builder: AmazonS3Builder, config: &RemoteConfig) -> Result<AmazonS3Builder, String> {
    let get = |key| builder.get_config_value(&key).filter(|value| !value.is_empty());
    let credential = match (&config.access_key_id, &config.secret_access_key) {
        (Some(id), Some(secret)) => {
            Some(AwsCredential { key_id: id.0.clone(), secret_key: secret.0.clone(), token: None })
        }
        (None, None) => get(AmazonS3ConfigKey::AccessKeyId).zip(get(AmazonS3ConfigKey::SecretAccessKey)).map(
            |(key_id, secret_key)| AwsCredential { key_id, secret_key, token: get(AmazonS3ConfigKey::Token) },
        ),
        _ => return Err("set both remote.storage.access.key.id and remote.storage.secret.access.key".into()),
    };
    let has_web_identity =
        get(AmazonS3ConfigKey::WebIdentityTokenFile).and(get(AmazonS3ConfigKey::RoleArn)).is_some();
    match credential {
        Some(it) if !it.token.iter().chain([&it.key_id]).all(|text| text.chars().all(|c| c.is_ascii_graphic())) => {
            Err("the access key id or the session token has a space or a control character".into())
        }
        Some(credential) => Ok(builder.with_credentials(Arc::new(StaticCredentialProvider::new(credential)))),
        None if has_web_identity || config.uses_instance_credentials => Ok(builder),
        None => Err("it has no keys; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or to ask the cloud's metadata \
                     service for keys, give a broker remote.storage.instance.credentials.enable=true and a command \
                     --instance-credentials"
            .into()),
    }
}

impl CrateBackend {
    fn path(&self, key: &str) -> Path {
        self.prefix.parts().chain(Path::from(key).parts()).collect()
    }

    /// Lists from the start again after each round, because some servers end a listing early once its objects are gone.
    async fn delete_below(&self, dir: Path) -> StoreResult<()> {
        let mut last_round = Vec::new();
        loop {
            let listed =
                self.objects.list(Some(&dir)).take(OBJECTS_PER_REQUEST).map_ok(|object| object.location);
            let paths: Vec<Path> = listed.try_collect().await.map_err(unavailable)?;
            match paths.first() {
                None => return Ok(()),
                Some(path) if paths == last_round => {
                    return Err(StoreError::Unavailable(format!(
                        "{path} is still listed after its deletion"
                    )));
                }
                Some(_) => self.delete_all(paths.clone()).await?,
            }
            last_round = paths;
        }
    }

    async fn delete_all(&self, paths: Vec<Path>) -> StoreResult<()> {
        let mut deleted = self.objects.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(result) = deleted.next().await {
            match result {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(error) => return Err(unavailable(error)),
            }
        }
        Ok(())
    }
}

impl Backend for CrateBackend {
    fn put(&self, key: String, bytes: Bytes) -> BoxFuture<'_, StoreResult<()>> {
        async move { self.objects.put(&self.path(&key), bytes.into()).await.map(drop).map_err(unavailable) }
            .boxed()
    }

    fn get(&self, key: String, range: Option<Range<u64>>) -> BoxFuture<'_, StoreResult<Bytes>> {
        Box::pin(async move {
            let path = self.path(&key);
            let options = GetOptions { range: range.clone().map(Into::into), ..GetOptions::default() };
            match self.objects.get_opts(&path, options).await {
                Ok(found) => found.bytes().await.map_err(unavailable),
                Err(Error::NotFound { .. }) => Err(StoreError::Missing(key)),
                // The crate has no error of its own for a range that begins past the object's end.
                Err(error) => match range {
                    Some(range) if self.objects.head(&path).await.is_ok_and(|it| it.size <= range.start) => {
                        Err(StoreError::Damaged(key, "it has been cut short"))
                    }
                    _ => Err(unavailable(error)),
                },
            }
        })
    }

    fn list(&self, dir: String) -> BoxFuture<'_, StoreResult<Listing>> {
        Box::pin(async move {
            if let Some(path) = self.directory.as_ref().map(|root| root.join(&dir)) {
                blocking(move || remove_abandoned_files(&path)).await;
            }
            let listed =
                self.objects.list_with_delimiter(Some(&self.path(&dir))).await.map_err(unavailable)?;
            let name = |path: &Path| path.filename().unwrap_or_default().to_owned();
            Ok(Listing {
                objects: listed.objects.iter().map(|object| (name(&object.location), object.size)).collect(),
                dirs: listed.common_prefixes.iter().map(name).collect(),
            })
        })
    }

    fn delete(&self, keys: Vec<String>) -> BoxFuture<'_, StoreResult<()>> {
        let paths: Vec<_> = keys.iter().map(|key| self.path(key)).collect();
        Box::pin(async move {
            self.delete_all(paths).await?;
            if let Some(root) = self.directory.clone() {
                blocking(move || keys.iter().for_each(|key| remove_empty_parents(&root, key))).await;
            }
            Ok(())
        })
    }

    fn delete_dir(&self, dir: String) -> BoxFuture<'_, StoreResult<()>> {
        match self.directory.as_ref().map(|root| root.join(&dir)) {
            // This also removes unfinished objects, which the crate does not list.
            Some(path) => Box::pin(blocking(move || match std::fs::remove_dir_all(&path) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    Err(StoreError::Unavailable(format!("{}: {error}", path.display())))
                }
                _ => Ok(()),
            })),
            None => self.delete_below(self.path(&dir)).boxed(),
        }
    }
}

/// The crate's own clean-up would not stop at `root`.
fn remove_empty_parents(root: &FilePath, key: &str) {
    let path = root.join(key);
    let _first_with_files =
        path.ancestors().skip(1).take_while(|dir| *dir != root).try_for_each(std::fs::remove_dir);
}

/// The crate writes an object under a name that ends in `#` and a number, and then renames it.
fn remove_abandoned_files(dir: &FilePath) {
    for entry in std::fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let is_unfinished =
            name.to_string_lossy().rsplit_once('#').is_some_and(|(_, n)| n.parse::<u64>().is_ok());
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if is_unfinished && age() > Some(ABANDONED_AFTER) {
            // The next listing tries again.
            drop(std::fs::remove_file(entry.path()));
        }
    }
}

/// The error may quote a response of any length, which must not break a line of the log.
fn unavailable(error: Error) -> StoreError {
    let text = error.to_string();
    let printable = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    StoreError::Unavailable(printable.take(MAX_ERROR_CHARS).collect())
}
