//! Node.js and uv, fetched from their makers when a connector first needs one.

use std::env::consts::{ARCH, OS};
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::deployment::Deployment;
use crate::downloads::{self, Progress};
use crate::error::{Code, Error, IoContext, Result, blocking};
use crate::services::Services;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Runtime {
    Node,
    Uv,
}

impl Runtime {
    pub const ALL: [Self; 2] = [Self::Node, Self::Uv];

    /// The runtime that provides a connector's program.
    pub fn providing(program: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|runtime| runtime.launcher() == program)
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::Node => "24.24.0",
            Self::Uv => "0.14.0",
        }
    }

    pub fn launcher(self) -> &'static str {
        match self {
            Self::Node => "npx",
            Self::Uv => "uvx",
        }
    }

    /// Its folder in the runtime directory.
    pub fn folder(self) -> String {
        format!("{}-{}", crate::text::spelling(self), self.version())
    }

    /// Where its programs are, if it is installed.
    pub fn installed(self, deployment: &Deployment) -> Option<PathBuf> {
        let dir = deployment.runtimes().join(self.folder());
        Some(if self == Self::Node { dir.join("bin") } else { dir }).filter(|bin| bin.join(self.launcher()).exists())
    }

    pub fn is_on_path(self, deployment: &Deployment) -> bool {
        std::env::split_paths(deployment.environment.get("PATH").unwrap_or_default())
            .any(|dir| dir.join(self.launcher()).is_file())
    }

    pub async fn install(self, services: &Services, progress: Progress<'_>) -> Result<()> {
        let (deployment, (base, archive, sums)) = (&services.deployment, self.release(&services.deployment)?);
        let fill = async |staging: &Path| {
            let listing = downloads::text(&services.egress, &format!("{base}/{sums}")).await?;
            let line = listing
                .lines()
                .find(|line| line.split_whitespace().nth(1).is_none_or(|name| name.trim_start_matches('*') == archive));
            let checksum = line.and_then(|line| line.split_whitespace().next());
            let checksum =
                checksum.ok_or_else(|| Code::Network.error(format_args!("{sums} has no checksum for {archive}")))?;
            let (file, staging) = (staging.join(&archive), staging.to_owned());
            downloads::file(&services.egress, &format!("{base}/{archive}"), checksum, &file, progress).await?;
            let inner = staging.join(archive.trim_end_matches(".tar.gz"));
            blocking(move || {
                let mut tar =
                    tar::Archive::new(flate2::read::GzDecoder::new(std::fs::File::open(&file).at("read", &file)?));
                tar.unpack(&staging).at("unpack", &file).map(|()| inner)
            })
            .await
        };
        downloads::install(&deployment.runtimes(), &self.folder(), fill)
            .await
            .map_err(|error| error.within(format_args!("cannot install {}", self.folder())))
    }

    /// The release's address, its archive for this machine, and the file with that archive's checksum.
    fn release(self, deployment: &Deployment) -> Result<(String, String, String)> {
        let unsupported = || Error::invalid(format_args!("there is no build for {OS} on {ARCH}"));
        let processor = [("x86_64", "x64"), ("aarch64", "arm64")]
            .into_iter()
            .find(|(own, _)| *own == ARCH)
            .ok_or_else(unsupported)?
            .1;
        let systems = [("linux", "linux", "unknown-linux-gnu"), ("macos", "darwin", "apple-darwin")];
        let (_, system, target) = systems.into_iter().find(|(own, ..)| *own == OS).ok_or_else(unsupported)?;
        let version = self.version();
        Ok(match self {
            Self::Node => {
                let archive = format!("node-v{version}-{system}-{processor}.tar.gz");
                (format!("{}/v{version}", deployment.mirrors.node), archive, "SHASUMS256.txt".into())
            }
            Self::Uv => {
                let archive = format!("uv-{ARCH}-{target}.tar.gz");
                (format!("{}/{version}", deployment.mirrors.uv), archive.clone(), format!("{archive}.sha256"))
            }
        })
    }
}
