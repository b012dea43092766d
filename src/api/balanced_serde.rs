//! The stored form of [`BalancedModel`].
//!
//! Formats such as postcard identify fields by position, so a new field would make stored models unreadable.
//! The label overrides are therefore appended to `cluster_weights`, after its one value for each price.

use super::BalancedModel;
use crate::Model;
use crate::algorithm::balanced::LabelOverride;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The high and the low half of `row_hash`, and `label`. Each is exact in float64.
const VALUES_PER_OVERRIDE: usize = 3;

#[derive(Serialize, Deserialize)]
#[serde(rename = "BalancedModel")]
struct StoredFields<M, P> {
    model: M,
    prices: P,
    cluster_weights: Vec<f64>,
}

fn encode_override(&LabelOverride { row_hash, label }: &LabelOverride) -> [f64; VALUES_PER_OVERRIDE] {
    [(row_hash >> 32) as u32, row_hash as u32, label].map(f64::from)
}

fn decode_override(values: &[f64; VALUES_PER_OVERRIDE]) -> LabelOverride {
    let [high, low, label] = values.map(|value| value as u32);
    LabelOverride { row_hash: u64::from(high) << 32 | u64::from(low), label }
}

impl<F: Serialize> Serialize for BalancedModel<F> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut cluster_weights = self.cluster_weights.clone();
        cluster_weights.extend(self.overrides.iter().flat_map(encode_override));
        StoredFields { model: &self.model, prices: &self.prices, cluster_weights }.serialize(serializer)
    }
}

impl<'de, F: Deserialize<'de>> Deserialize<'de> for BalancedModel<F> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let StoredFields { model, prices, mut cluster_weights } =
            StoredFields::<Model<F>, Vec<f64>>::deserialize(deserializer)?;
        let k = prices.len();
        let Some((encoded, [])) = cluster_weights.get(k..).map(<[f64]>::as_chunks::<VALUES_PER_OVERRIDE>)
        else {
            return Err(D::Error::custom(format_args!(
                "cluster_weights must have length {k} plus a multiple of {VALUES_PER_OVERRIDE}, got {}",
                cluster_weights.len()
            )));
        };
        let overrides = encoded.iter().map(decode_override).collect();
        cluster_weights.truncate(k);
        Ok(Self { model, prices, cluster_weights, overrides })
    }
}
