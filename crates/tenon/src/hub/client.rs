//! Talking to the hub over HTTP.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use tenon_tensor::{Error, Result, bail, ensure, error};
use ureq::http::{Method, Request, Response, Uri};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use super::download::is_on;
use super::{cache, is_word, variable};

const MAX_REDIRECTS: usize = 10;

/// What the hub says of a file.
#[derive(Clone)]
pub(super) struct About {
    pub(super) commit: String,
    /// The hash of its contents.
    pub(super) etag: String,
    pub(super) size: Option<u64>,
}

/// One file's address, and how to ask for it.
#[derive(Clone)]
pub(super) struct Client {
    url: String,
    token: Option<String>,
    /// How messages name the file.
    what: String,
}

impl Client {
    pub(super) fn new(repository: &str, revision: &str, file: &str) -> Self {
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        let escape = |byte: u8| match byte {
            _ if byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte) => char::from(byte).to_string(),
            _ => format!("%{byte:02X}"),
        };
        let path: String = file.bytes().map(escape).collect();
        let url = format!("{}/{repository}/resolve/{revision}/{path}", endpoint.trim_end_matches('/'));
        Self { url, token: token(), what: format!("`{file}` of {repository}") }
    }

    pub(super) fn about(&self) -> Result<About> {
        let response = self.request(&Method::HEAD, "HF_HUB_ETAG_TIMEOUT")?;
        let own_size = || header(&response, "content-length").filter(|_| response.status().is_success());
        let size = header(&response, "x-linked-size").or_else(own_size).and_then(|size| size.parse().ok());
        let etag = header(&response, "x-linked-etag").or(header(&response, "etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        match (header(&response, "x-repo-commit"), etag) {
            (Some(commit), Some(etag)) if is_word(commit) && is_word(etag) => {
                Ok(About { commit: commit.into(), etag: etag.into(), size })
            }
            _ => {
                bail!(Io, "the answer for {} is not a model hub's", self.what; "check HF_ENDPOINT and any proxy")
            }
        }
    }

    pub(super) fn contents(&self) -> Result<impl Read + use<>> {
        Ok(self.request(&Method::GET, "HF_HUB_DOWNLOAD_TIMEOUT")?.into_body().into_reader())
    }

    /// Redirects are followed here, so that the token goes to the hub's own scheme, host and port alone.
    fn request(&self, method: &Method, timeout: &str) -> Result<Response<Body>> {
        let (agent, hub) = (agent(timeout), origin(&self.url)?);
        let mut url = self.url.clone();
        for _ in 0..MAX_REDIRECTS {
            let host = origin(&url)?;
            let mut request = Request::builder().method(method).uri(&url);
            if let Some(token) = self.token.as_ref().filter(|_| host == hub) {
                request = request.header("authorization", format!("Bearer {token}"));
            }
            let request = request
                .body(())
                .map_err(|_| error!(Input, "the token has characters that no token has"; "check HF_TOKEN"))?;
            let response = agent.run(request).map_err(|cause| self.unreachable(&host, &cause, timeout))?;
            let Some(location) = header(&response, "location").filter(|_| response.status().is_redirection())
            else {
                return self.accept(response);
            };
            url = resolve(&url, &host, location);
            // The store that holds large files knows nothing of commits.
            if method == Method::HEAD && origin(&url)? != hub && header(&response, "x-repo-commit").is_some()
            {
                return Ok(response);
            }
        }
        bail!(Io, "the request for {} is redirected without end", self.what; "check HF_ENDPOINT and any proxy")
    }

    fn accept(&self, response: Response<Body>) -> Result<Response<Body>> {
        let (status, what) = (response.status(), &self.what);
        let help = match status.as_u16() {
            200 => return Ok(response),
            401 | 403 if self.token.is_none() => {
                "check the name; a private or gated repository needs a token in HF_TOKEN"
            }
            401 | 403 => "check the name, and that your token is valid and may read this repository",
            404 => "check the names of the repository and the file",
            _ => "try again later",
        };
        bail!(Io, "the hub answers {status} for {what}"; "{help}")
    }

    fn unreachable(&self, host: &str, cause: &ureq::Error, timeout: &str) -> Error {
        let error = error!(Io, "can't reach {host} for {}: {cause}", self.what);
        match cause {
            ureq::Error::Timeout(_) => {
                error.help(format!("check the network, or allow more seconds in {timeout}"))
            }
            _ => {
                error.help("you may be offline; check the network, any proxy, and the system's certificates")
            }
        }
    }
}

/// `timeout` names the variable with the seconds that the hub may stay silent.
fn agent(timeout: &str) -> Agent {
    let seconds = variable(timeout).and_then(|text| text.parse().ok()).filter(|&seconds| seconds > 0);
    let patience = Some(Duration::from_secs(seconds.unwrap_or(10u64).min(3600)));
    #[allow(
        deprecated,
        reason = "the post-quantum provider is a large C library, which takes minutes to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::PlatformVerifier)
        .unversioned_rustls_crypto_provider(provider);
    let config = Agent::config_builder()
        .tls_config(tls.build())
        .user_agent(concat!("tenon/", env!("CARGO_PKG_VERSION")))
        .accept_encoding("identity")
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_resolve(patience)
        .timeout_connect(patience)
        .timeout_recv_response(patience)
        .timeout_per_read(patience)
        .timeout_per_write(patience);
    config.build().new_agent()
}

fn token() -> Option<String> {
    let stored = || {
        let path = cache::path_in("HF_TOKEN_PATH").or_else(|| Some(cache::home()?.join("token")))?;
        Some(std::fs::read_to_string(path).ok()?.trim().to_owned()).filter(|token| !token.is_empty())
    };
    (!is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")).then(|| variable("HF_TOKEN").or_else(stored))?
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// As in `https://host:port`.
fn origin(url: &str) -> Result<String> {
    let uri = url.parse::<Uri>().unwrap_or_default();
    let (scheme, host) = (uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default());
    ensure!(matches!(scheme, "http" | "https") && !host.is_empty(), Input,
        "the hub's address is not one of HTTP"; "HF_ENDPOINT must begin with https:// or http://");
    let port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
    Ok(format!("{scheme}://{}{port}", host.to_lowercase()))
}

/// Where a redirect from `url`, at `origin`, leads.
fn resolve(url: &str, origin: &str, location: &str) -> String {
    let path = url.split('?').next().unwrap_or(url);
    match location {
        _ if location.parse::<Uri>().is_ok_and(|uri| uri.scheme().is_some()) => location.into(),
        _ if location.starts_with("//") => {
            format!("{}:{location}", origin.split(':').next().unwrap_or_default())
        }
        _ if location.starts_with('/') => format!("{origin}{location}"),
        _ => format!("{}/{location}", path.rsplit_once('/').map_or(path, |(folder, _)| folder)),
    }
}
