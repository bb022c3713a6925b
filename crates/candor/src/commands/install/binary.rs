//! The executable that goes into the image, and whether the nodes can run it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{env, fs};

use elf::endian::AnyEndian;
use elf::{ElfBytes, abi};

use crate::failure::Failure;
use crate::output;

const WAYS_OUT: &str = "pass a static Linux build for the nodes' architecture with --binary, or a ready image with --image";

pub(super) struct Binary {
    path: PathBuf,
    pub(super) bytes: Vec<u8>,
    /// As Kubernetes and OCI spell it.
    pub(super) architecture: &'static str,
}

impl Binary {
    /// Reads the file, or else the running program.
    pub(super) fn read(path: Option<&Path>) -> Result<Self, Failure> {
        let path = path.map(Path::to_owned).or_else(own_path).ok_or_else(|| {
            Failure::unable(format!("cannot find this program's own file\n  hint: {WAYS_OUT}"))
        })?;
        let bytes = fs::read(&path).map_err(|error| refusal(&path, &error.to_string()))?;
        let architecture = inspect(&bytes).map_err(|reason| refusal(&path, reason))?;
        Ok(Self { path, bytes, architecture })
    }

    /// A cluster that has no nodes yet is given the benefit of the doubt.
    pub(super) fn check_runs_on(&self, nodes: &BTreeSet<String>) -> Result<(), Failure> {
        let own = self.architecture;
        let others: Vec<_> = nodes.iter().map(String::as_str).filter(|&node| node != own).collect();
        let others = others.join(" and ");
        if others.is_empty() {
            Ok(())
        } else if nodes.contains(own) {
            output::warning(format!(
                "the image is for {own}, so functions will fail on the {others} nodes\n  hint: keep them off those with a nodeSelector, or pass an image for every architecture with --image"
            ));
            Ok(())
        } else {
            Err(refusal(&self.path, &format!("it is built for {own}, and the nodes are {others}")))
        }
    }
}

/// Where /proc is absent or belongs to another PID namespace, only the name we were run by is left.
fn own_path() -> Option<PathBuf> {
    env::current_exe().ok().or_else(|| which::which(env::args_os().next()?).ok())
}

fn refusal(path: &Path, reason: &str) -> Failure {
    Failure::unable(format!(
        "cannot make an image of {}: {reason}\n  hint: {WAYS_OUT}",
        path.display()
    ))
}

/// The architecture of a static Linux executable, or why this is none.
fn inspect(bytes: &[u8]) -> Result<&'static str, &'static str> {
    const FOREIGN: &str = "it is not a Linux executable";
    let file = ElfBytes::<AnyEndian>::minimal_parse(bytes).map_err(|_| FOREIGN)?;
    let segments = file.segments().ok_or(FOREIGN)?;
    if ![abi::ELFOSABI_NONE, abi::ELFOSABI_LINUX].contains(&file.ehdr.osabi) {
        return Err(FOREIGN);
    }
    if segments.iter().any(|segment| segment.p_type == abi::PT_INTERP) {
        return Err("it is dynamically linked, and pods need a static binary");
    }
    match file.ehdr.e_machine {
        abi::EM_X86_64 => Ok("amd64"),
        abi::EM_AARCH64 => Ok("arm64"),
        _ => Err("it is built for neither amd64 nor arm64"),
    }
}
