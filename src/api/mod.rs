//! The public builders and functions: input validation, and conversion to and from the algorithms' types.

mod assign;
mod balanced;
#[cfg(feature = "serde")]
mod balanced_serde;
mod batch;
mod bisecting;
mod choose;
#[cfg(feature = "serde")]
pub mod distributed;
mod encoder;
mod exemplars;
mod index;
mod kmeans;
mod minibatch;
mod model;
mod options;
mod profiles;
mod quantizer;
mod scores;
mod search;
mod seeding;
mod weights;

pub use assign::*;
pub use balanced::{BalancedKMeans, BalancedModel, assign_within, predict_priced};
pub use batch::BatchModel;
pub use bisecting::BisectingKMeans;
pub use choose::{Choice, ChooseK, stability};
pub use encoder::{TableEncoder, TableEncoding};
pub use exemplars::select_exemplars;
pub use index::CenterIndex;
pub use kmeans::KMeans;
pub use minibatch::MiniBatchKMeans;
pub use model::{History, Model};
pub use options::Options;
pub use profiles::{Profiles, profiles};
pub use quantizer::{Codebooks, ProductQuantizer};
pub use scores::{
    SampledSilhouettes, calinski_harabasz_score, davies_bouldin_score, sampled_silhouettes,
    silhouette_samples, silhouette_score,
};
pub use seeding::{initial_centers, kmeans_plusplus};
