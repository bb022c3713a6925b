//! The causes that Candor can name. Conditions, Events and `candor why` share them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

macro_rules! codes {
    ($($layer:literal { $($code:ident: $meaning:literal => $fix:literal,)+ })+) => {
        /// A root cause. Codes are ordered as a pod meets them, from admission onwards.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Code {
            $($(#[doc = $meaning] $code,)+)+
        }

        impl Code {
            pub const ALL: &[Self] = &[$($(Self::$code,)+)+];

            pub const fn as_str(self) -> &'static str {
                match self { $($(Self::$code => stringify!($code),)+)+ }
            }

            /// The part of the system in which the cause lies.
            pub const fn layer(self) -> &'static str {
                match self { $($(Self::$code)|+ => $layer,)+ }
            }

            pub const fn meaning(self) -> &'static str {
                match self { $($(Self::$code => $meaning,)+)+ }
            }

            /// What usually helps. A finding's own fix is more specific.
            pub const fn usual_fix(self) -> &'static str {
                match self { $($(Self::$code => $fix,)+)+ }
            }
        }
    };
}

codes! {
    "Admission" {
        PodSecurityDenied: "The namespace's Pod Security level refuses the pod" => "set the listed securityContext fields",
        PolicyDenied: "An admission webhook or policy refuses the object" => "satisfy the named policy",
        WebhookUnreachable: "An admission webhook that must be asked does not answer" => "repair its backend; remove the webhook only if its product is gone",
    }
    "Permissions" {
        ServiceAccountMissing: "The pod names a service account that does not exist" => "create the account",
        PermissionMissing: "An account may not make a request that it needs" => "grant that verb on that resource",
        BindingDangling: "An account's binding names a role that does not exist" => "create the role, or recreate the binding",
    }
    "Quota" {
        QuotaExceeded: "The namespace's quota has no room left" => "raise the quota, lower the requests, or set maxSurge to 0",
        QuotaNeedsResources: "A quota demands a request or limit that a container lacks" => "set resources on every container, init containers too",
        LimitRangeViolated: "Resources lie outside the namespace's LimitRange" => "bring them within the range",
    }
    "Scheduling" {
        InsufficientResources: "No node has room for the pod's requests" => "lower the requests, or add nodes",
        NoMatchingNode: "No node has the labels that the pod asks for" => "correct the selector or affinity, or label a node",
        UntoleratedTaint: "The nodes that would fit are tainted or cordoned" => "tolerate the taint, uncordon the node, or repair it",
        PlacementConflict: "Affinity to other pods, or a spread constraint, leaves no node" => "relax the rule, or add nodes",
        HostPortTaken: "Another pod holds the host port on every node that would fit" => "drop hostPort, or use the Recreate strategy",
    }
    "Volumes" {
        ClaimMissing: "The pod names a PersistentVolumeClaim that does not exist" => "correct claimName, or create the claim",
        ClaimUnprovisioned: "Nothing provides a volume for a claim" => "name a StorageClass that exists",
        VolumeElsewhere: "The volume is tied to a node that the pod cannot use" => "schedule the pod beside its volume, or use the Recreate strategy",
    }
    "Images" {
        ImageNotFound: "The image does not exist" => "correct the name or tag, or push the image",
        ImagePullDenied: "The registry refuses to hand out the image" => "check the image's name, then the pull secret",
        RegistryUnreachable: "The node or the operator cannot reach the registry" => "check the registry's name, and the node's DNS, route and trusted certificates",
        ImagePullSlow: "A pull is taking long, and has not finished" => "mirror, pre-pull or shrink the image",
    }
    "Init containers" {
        InitFailed: "An init container fails" => "fix the quoted error",
        DnsFailing: "A container fails because a name does not resolve" => "correct the name, or restore cluster DNS and egress to port 53",
        ContentChanged: "The model, code or packages that a revision first ran can no longer be had" => "put them back, or run `candor rollout restart` to take what is there now",
        InitWaiting: "An init container waits for something that is not there" => "diagnose what it waits for",
    }
    "Container configuration" {
        ConfigMissing: "A ConfigMap, a Secret or one of their keys does not exist" => "create it, or correct the reference",
        RootForbidden: "runAsNonRoot is set, but the image's user is root or not a number" => "set a numeric runAsUser other than 0",
        CommandNotFound: "The image cannot run the container's command" => "correct the command, or use an image that has it",
        MemoryLimitTooSmall: "The memory limit is too small to start any container" => "write the limit with a unit such as Mi",
        ServiceLinkCollision: "A variable injected for a Service replaces one that the program reads" => "set enableServiceLinks to false",
    }
    "Crashes" {
        OutOfMemory: "The kernel kills the container for want of memory" => "raise the memory limit",
        ApplicationCrashed: "The program exits with an error" => "fix the quoted error",
        UpstreamUnavailable: "The code cannot load, because a service that it needs does not answer" => "start that service, or correct its address",
        ProcessFinished: "The program exits cleanly, and is restarted for ever" => "keep it in the foreground, or run it as a Job",
        FileAccessDenied: "The container's securityContext forbids access to a file" => "mount an emptyDir there, or set fsGroup",
        PortConflict: "Two containers of one pod use the same port" => "move one of them to another port",
    }
    "Probes" {
        LivenessKillsStartup: "A probe kills the container before it has started" => "add a startupProbe, or give it more time",
        ProbeTargetWrong: "A probe asks where the container does not answer" => "correct the probe's port or path, and listen on 0.0.0.0",
    }
    "Services and Ingresses" {
        SelectorMatchesNothing: "No pod has the labels that a Service selects" => "correct the selector or the pods' labels",
        TargetPortMismatch: "A Service sends traffic to a port that its pods do not serve" => "set targetPort to the container's port",
        IngressBackendMissing: "An Ingress names a Service or port that does not exist" => "correct the backend",
        IngressUnclaimed: "No controller serves an Ingress" => "set ingressClassName, or install an ingress controller",
    }
    "Autoscaling" {
        AutoscalerNeedsRequests: "An autoscaler measures utilisation of a resource that is not requested" => "give every container a request for it",
        MetricsUnavailable: "An autoscaler cannot read its metrics" => "install or repair the metrics API",
    }
    "Jobs and CronJobs" {
        PreviousRunActive: "An earlier run has not ended, and forbids the next" => "diagnose that Job, and set activeDeadlineSeconds",
        SidecarBlocksJob: "A Job's work is done, but a sidecar keeps its pod running" => "make the sidecar an init container with restartPolicy Always",
        ScheduleNotFiring: "A CronJob starts no Jobs" => "resume it, or correct its schedule, deadline or time zone",
    }
    "Brokers" {
        BrokerUnreachable: "A trigger's consumer cannot reach its broker" => "start the broker, or correct spec.url or the setting nats-url",
        BrokerRefused: "The broker refuses a consumer's credentials or one of its requests" => "correct the trigger's Secret, or the user's permissions",
    }
    "Deletion" {
        FinalizerUnhandled: "A deleted object waits for a finalizer that nothing removes" => "restore its controller, and let it finish the cleanup",
        NamespaceDiscoveryFailed: "A namespace cannot be emptied while an API is unavailable" => "repair the backend of that APIService",
        ClaimInUse: "A deleted claim is still named by a pod" => "copy out what you need before that pod ends, as the volume may go with it",
    }
    "Controllers" {
        ReconcileHotLoop: "A controller rewrites a ready child for ever" => "state the server's default in the parent, and repair the controller's comparison",
        ChildStale: "An edit to an object has not reached its child" => "read the controller's log, and make the same edit to the child",
        ChildRejected: "The API server refuses a child as invalid" => "correct the field, or undo the edit",
        ControllerAbsent: "No controller acts on the object" => "start the controller, and check which namespaces it watches",
        ObjectUndecodable: "A controller cannot decode an object, which stalls all of its kind" => "correct the malformed object, which may be someone else's",
        StatefulSetPinned: "A StatefulSet waits for a broken pod of an earlier revision" => "delete that pod",
    }
    "Rollouts" {
        HookFailed: "A rollout's hook fails" => "fix the quoted error, then roll out again",
        StrategyFailed: "The pod of a Custom strategy fails" => "fix the quoted error, then roll out again",
        RolloutTimedOut: "A rollout made no progress in the time allowed" => "find what held it up, or raise timeoutSeconds",
        RolloutCancelled: "Someone cancelled the latest rollout" => "retry it, or undo the change",
        RolloutNotTriggered: "No trigger starts a rollout of the current template" => "run candor rollout latest, or add a ConfigChange trigger",
        RolloutPaused: "A change waits while rollouts are paused" => "run candor rollout resume",
        ImageTriggerUnresolved: "An image trigger's tag points at no image" => "set the tag with candor tag",
    }
    "Candor's own kinds" {
        InvalidSpec: "The object's spec has a mistake" => "correct the named field",
        ChildConflict: "An object that is not Candor's has the name of a child" => "give one of the two another name",
        FunctionMissing: "A trigger names a Function that does not exist" => "deploy the Function, or correct the name",
        AuthUnenforceable: "A route's authentication cannot be enforced, so it stays closed" => "create the Secret, or use a gateway that can enforce it",
        RegistryNotAllowed: "An image stream names a registry that the operator may not ask" => "have an administrator add it to the setting allowed-registries",
        AutoscalerConflict: "An autoscaler targets a workload that scales on demand" => "delete the autoscaler, or remove the annotations for scaling",
        WakeTimedOut: "No pod was ready within the time for which a call is held" => "find what slows the start, or set candor.run/min-replicas to 1",
        TooManyCallsHeld: "More calls wait for a pod than the activator holds" => "call again, or set candor.run/min-replicas to 1",
        CallerRefused: "A NetworkPolicy does not allow a call that came through the activator" => "allow the caller in the policy that the activator's log names",
        CallsFailing: "A function's pods are ready, but its calls fail" => "fix the quoted error; the next call that succeeds clears it",
        RunsFailing: "The last run of a cron trigger failed" => "fix the quoted error; the next run that succeeds clears it",
        ApiError: "A request to the API server failed" => "read the quoted error; the operator keeps trying",
    }
    "Anything else" {
        CauseUnknown: "The object is not ready, and no rule explains why" => "start from the quoted evidence",
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a cause code")]
pub struct UnknownCode(String);

impl FromStr for Code {
    type Err = UnknownCode;

    fn from_str(text: &str) -> Result<Self, UnknownCode> {
        let known = Self::ALL.iter().find(|code| code.as_str() == text);
        known.copied().ok_or_else(|| UnknownCode(text.to_owned()))
    }
}

impl fmt::Display for Code {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.as_str())
    }
}

#[cfg(test)]
mod tests {
    use super::Code;

    #[test]
    fn text_and_json_spell_a_code_alike() {
        for &code in Code::ALL {
            assert_eq!(code.to_string().parse::<Code>().unwrap(), code);
            assert_eq!(serde_json::to_value(code).unwrap(), code.as_str());
        }
        assert!("Ready".parse::<Code>().is_err());
    }
}
