//! The table of served kinds.

use std::fmt::{self, Display};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::Value;

use crate::decode::{Decoded, decode_as};
use crate::messages::NatsTriggerSpec;
use crate::model::SeldonDeploymentSpec;
use crate::rollout::{DeploymentConfigSpec, ImageStreamSpec};
use crate::schema::Schema;
use crate::{CronJobTriggerSpec, FunctionSpec, HttpTriggerSpec};

/// A valid object of a served kind.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Object<S> {
    pub metadata: ObjectMeta,
    pub spec: S,
}

impl<S> Object<S> {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.metadata.namespace.as_deref()
    }
}

/// What the Kubernetes API calls a kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Names {
    pub kind: &'static str,
    pub group: &'static str,
    pub version: &'static str,
    pub plural: &'static str,
    pub short_names: &'static [&'static str],
}

impl Names {
    pub fn api_version(&self) -> String {
        format!("{}/{}", self.group, self.version)
    }
}

macro_rules! served_kinds {
    ($($name:ident($spec:ty) = $kind:literal, $group:literal, $version:literal, $plural:literal, $short:expr;)+) => {
        $(pub type $name = Object<$spec>;)+

        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum Kind {
            $($name,)+
        }

        /// An object of any served kind.
        #[derive(Clone, Debug, PartialEq)]
        #[expect(clippy::large_enum_variant, reason = "few are held, and each is large")]
        #[non_exhaustive]
        pub enum Served {
            $($name($name),)+
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$name),+];

            pub const fn names(self) -> Names {
                match self {
                    $(Self::$name => Names {
                        kind: $kind,
                        group: $group,
                        version: $version,
                        plural: $plural,
                        short_names: &$short,
                    },)+
                }
            }

            pub(crate) fn decode(self, value: Value) -> Decoded {
                match self {
                    $(Self::$name => {
                        static SCHEMA: std::sync::LazyLock<Schema> =
                            std::sync::LazyLock::new(Schema::of_object::<$spec>);
                        decode_as(value, &SCHEMA, Served::$name)
                    })+
                }
            }
        }

        impl Served {
            pub fn kind(&self) -> Kind {
                match self {
                    $(Self::$name(_) => Kind::$name,)+
                }
            }
        }
    };
}

served_kinds! {
    Function(FunctionSpec) = "Function", "kubeless.io", "v1beta1", "functions", ["fn"];
    HttpTrigger(HttpTriggerSpec) = "HTTPTrigger", "kubeless.io", "v1beta1", "httptriggers", [];
    CronJobTrigger(CronJobTriggerSpec) = "CronJobTrigger", "kubeless.io", "v1beta1", "cronjobtriggers", [];
    NatsTrigger(NatsTriggerSpec) = "NATSTrigger", "kubeless.io", "v1beta1", "natstriggers", [];
    SeldonDeployment(SeldonDeploymentSpec) = "SeldonDeployment", "machinelearning.seldon.io", "v1", "seldondeployments", ["sdep"];
    ImageStream(ImageStreamSpec) = "ImageStream", "image.openshift.io", "v1", "imagestreams", ["is"];
    DeploymentConfig(DeploymentConfigSpec) = "DeploymentConfig", "apps.openshift.io", "v1", "deploymentconfigs", ["dc"];
}

impl Kind {
    /// The versions that are served beside the stored one, with the same fields.
    pub(crate) const fn older_versions(self) -> &'static [&'static str] {
        match self {
            Self::SeldonDeployment => &["v1alpha2", "v1alpha3"],
            _ => &[],
        }
    }

    /// Whether a cluster may serve the kind itself, in which case Candor leaves it alone.
    pub const fn is_openshifts(self) -> bool {
        matches!(self, Self::DeploymentConfig | Self::ImageStream)
    }
}

impl Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.names().kind)
    }
}
