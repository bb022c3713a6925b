//! How a DeploymentConfig's revisions are recorded on ReplicationControllers.
//!
//! The keys under `openshift.io/` are those that `oc` reads and writes.

use serde::{Deserialize, Serialize};

/// A label and an annotation of each revision: the name of its config.
pub const CONFIG_NAME: &str = "openshift.io/deployment-config.name";
pub const NUMBER: &str = "openshift.io/deployment-config.latest-version";
/// The config as it was when the revision was made, as JSON, with its images unresolved.
pub const ENCODED_CONFIG: &str = "openshift.io/encoded-deployment-config";
/// A [`Phase`].
pub const PHASE: &str = "openshift.io/deployment.phase";
/// Why the revision was made, or why it was cancelled.
pub const STATUS_REASON: &str = "openshift.io/deployment.status-reason";
pub const CANCELLED: &str = "openshift.io/deployment.cancelled";
/// A [`Step`], while the revision is rolled out and after it has failed.
pub const STEP: &str = "candor.run/step";
/// Why the revision failed, as [`LastWords`](crate::LastWords).
pub const FAILURE: &str = "candor.run/failure";

/// The label of the pods of hooks and of a Custom strategy: the name of their revision.
pub const POD_FOR: &str = "openshift.io/deployer-pod-for.name";

/// An annotation of a config: the number of a revision to make, unless it has been reached.
pub const REQUEST: &str = "candor.run/revision";
/// An annotation of a config, `N=K`: revision N runs the triggered images of revision K.
pub const UNDO: &str = "candor.run/undo";
/// An annotation of a config: the number of a requested revision that is to read no tag anew.
pub const RESTART: &str = "candor.run/restart";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    New,
    /// With a [`STEP`], it has come as far as it can with no replicas, and goes on once it has some.
    /// Without one, it is OpenShift's wait for a deployer pod.
    Pending,
    Running,
    /// A pod of it has been available, which makes it good.
    Complete,
    Failed,
}

impl Phase {
    pub fn has_ended(self) -> bool {
        matches!(self, Self::Complete | Self::Failed)
    }
}

/// A part of a rollout, in the order in which they are taken. A strategy has only some of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Step {
    PreHook,
    StopOld,
    MidHook,
    FirstPod,
    Scale,
    PostHook,
    Custom,
    /// Waits for an available pod, where no earlier step has seen one.
    Verify,
}
