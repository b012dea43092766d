//! The fuzz target's implementation and its seed corpus.
//!
//! An input is one byte for the `InputKind`, one byte for the `Config`, and the encoded message.

use ndarray::Array2;
use nucleate::distributed::{Reply, Request, merge, serve};
use nucleate::{
    BisectingKMeans, Csr, Effort, Error, Float, Input, KMeans, Metric, MiniBatchKMeans, Model, Options,
    Result,
};
use serde::{Serialize, de::DeserializeOwned};
use std::collections::BTreeSet;

const ROW_COUNT: usize = 24;
const DIM: usize = 3;
const CLUSTER_COUNT: usize = 3;
/// Bounds a fit with corrupted replies. An uncorrupted fit makes far fewer requests.
const MAX_REQUESTS: usize = 400;

#[derive(Clone, Copy)]
enum InputKind {
    Request,
    Merge,
    Replay,
    Corrupt,
    Json,
    Postcard,
}

const INPUT_KINDS: [InputKind; 6] = [
    InputKind::Request,
    InputKind::Merge,
    InputKind::Replay,
    InputKind::Corrupt,
    InputKind::Json,
    InputKind::Postcard,
];

#[derive(Clone, Copy)]
struct Config(u8);

impl Config {
    const COUNT: u8 = 64;

    fn is_sparse(self) -> bool {
        self.0 & 1 != 0
    }

    fn is_float32(self) -> bool {
        self.0 & 2 != 0
    }

    fn weighted_options(self) -> Options<'static> {
        static WEIGHTS: [[f64; 4]; ROW_COUNT / 4] = [[1.0, 0.0, 2.5, 0.125]; ROW_COUNT / 4];
        if self.0 & 4 != 0 { self.options().weights(WEIGHTS.as_flattened()) } else { self.options() }
    }

    fn options(self) -> Options<'static> {
        Options::new().serial(true).metric(if self.0 & 8 != 0 { Metric::Cosine } else { Metric::Euclidean })
    }

    fn effort(self) -> Effort {
        [Effort::Plain, Effort::Auto, Effort::Thorough, Effort::Fast][usize::from(self.0 >> 4 & 3)]
    }
}

/// Evaluates `$body` with `$x` bound to the fixed rows as `$float`, dense or sparse according to `$config`.
macro_rules! with_rows {
    ($config:expr, $float:ty, |$x:ident| $body:expr) => {{
        let dense = generate_rows().mapv(|value| value as $float);
        if $config.is_sparse() {
            let mut row_offsets = vec![0];
            let mut columns = Vec::new();
            let mut values = Vec::new();
            for row in dense.rows() {
                for (column, &value) in row.iter().enumerate().filter(|(_, value)| **value != 0.0) {
                    columns.push(column);
                    values.push(value);
                }
                row_offsets.push(values.len());
            }
            let $x = &Csr::new(DIM, &row_offsets, &columns, &values)
                .expect("CSR arrays built from a dense matrix should be valid");
            $body
        } else {
            let $x = &dense;
            $body
        }
    }};
}

fn generate_rows() -> Array2<u8> {
    Array2::from_shape_fn((ROW_COUNT, DIM), |(row, column)| {
        (if row % DIM == column { 10 + row / 2 } else { row * (column + 2) % 5 }) as u8
    })
}

fn encode_message(message: &impl Serialize) -> Vec<u8> {
    postcard::to_vec(message).expect("postcard should encode every message")
}

fn decode_reply(reply: &[u8]) -> Result<Reply> {
    postcard::from_bytes(reply).map_err(|error| Error::Invalid(error.to_string()))
}

fn decode_replies(mut bytes: &[u8]) -> impl Iterator<Item = Reply> {
    std::iter::from_fn(move || {
        let (reply, remaining_bytes) = postcard::take_from_bytes(bytes).ok()?;
        bytes = remaining_bytes;
        Some(reply)
    })
}

fn serve_request(request: &Request, index: usize, config: Config) -> Result<Reply> {
    let options = config.weighted_options();
    if config.is_float32() {
        with_rows!(config, f32, |x| serve(request, x, index, &options))
    } else {
        with_rows!(config, f64, |x| serve(request, x, index, &options))
    }
}

fn run_distributed_fit(config: Config, mut transport: impl FnMut(&Request) -> Result<Reply>) -> Result<()> {
    let kmeans = KMeans::new(CLUSTER_COUNT).options(config.options()).effort(config.effort()).max_iter(5);
    if config.is_float32() {
        kmeans.fit_distributed::<f32>(&mut transport).map(drop)
    } else {
        kmeans.fit_distributed::<f64>(&mut transport).map(drop)
    }
}

fn make_exhausted_error() -> Error {
    Error::Invalid("Expected another reply, but the fuzz input allows no more.".into())
}

/// Fits two partitions with corrupted replies. Each four bytes of `edits` overwrite one byte of one reply:
/// the reply index, a little-endian `u16` offset, and the new value.
fn fit_corrupted(config: Config, edits: &[u8]) -> Result<()> {
    let mut request_indices = 0..MAX_REQUESTS;
    run_distributed_fit(config, |request| {
        let request_index = request_indices.next().ok_or_else(make_exhausted_error)?;
        let corrupt_reply = |index: usize| {
            let mut reply = encode_message(&serve_request(request, index, config)?);
            for &[target, low, high, byte] in edits.as_chunks().0 {
                if usize::from(target) == 2 * request_index + index {
                    let offset = usize::from(u16::from_le_bytes([low, high])) % reply.len();
                    reply[offset] = byte;
                }
            }
            decode_reply(&reply)
        };
        merge([corrupt_reply(0)?, corrupt_reply(1)?])
    })
}

fn exercise_model<X: Input>(kind: InputKind, message: &[u8], x: &X, config: Config)
where
    X::Float: DeserializeOwned,
{
    let model: Option<Model<X::Float>> = match kind {
        InputKind::Json => serde_json::from_slice(message).ok(),
        _ => postcard::from_bytes(message).ok(),
    };
    let Some(model) = model else { return };
    check_labels(&model, x);
    let _ = (model.transform(x), model.score(x));
    let trainer = MiniBatchKMeans::new(model.centers.nrows()).options(config.weighted_options());
    if let Ok(next) = trainer.partial_fit(x, Some(&model)) {
        check_labels(&next, x);
    }
    if let Some(hierarchy) = &model.hierarchy {
        let _ = (hierarchy.leaves(), hierarchy.linkage(), nucleate::descend(x, hierarchy, &config.options()));
        for k in 0..hierarchy.parents.len() + 3 {
            let _ = hierarchy.cut(k);
        }
    }
}

fn check_labels<F: Float>(model: &Model<F>, x: &impl Input) {
    if let Ok(labels) = model.predict(x) {
        assert_eq!(labels.len(), ROW_COUNT);
        assert!(labels.iter().all(|&label| (label as usize) < model.centers.nrows()));
    }
}

/// Decodes `input` and exercises the result. Errors are valid outcomes and are ignored.
pub fn run_input(input: &[u8]) {
    let &[kind, config, ref message @ ..] = input else { return };
    let kind = INPUT_KINDS[usize::from(kind) % INPUT_KINDS.len()];
    let config = Config(config);
    match kind {
        InputKind::Request => {
            if let Ok(request) = postcard::from_bytes(message) {
                let _ = serve_request(&request, 0, config).and_then(|reply| merge([reply.clone(), reply]));
            }
        }
        InputKind::Merge => drop(merge(decode_replies(message))),
        InputKind::Replay => {
            let mut replies = decode_replies(message);
            let _ = run_distributed_fit(config, |_| replies.next().ok_or_else(make_exhausted_error));
        }
        InputKind::Corrupt => drop(fit_corrupted(config, message)),
        InputKind::Json | InputKind::Postcard if config.is_float32() => {
            with_rows!(config, f32, |x| exercise_model(kind, message, x, config))
        }
        InputKind::Json | InputKind::Postcard => {
            with_rows!(config, f64, |x| exercise_model(kind, message, x, config))
        }
    }
}

fn serialize_models<X: Input>(x: &X, config: Config) -> Vec<(InputKind, Vec<u8>)>
where
    X::Float: Serialize,
{
    let options = config.weighted_options();
    let models = [
        KMeans::new(CLUSTER_COUNT).options(options).fit(x),
        MiniBatchKMeans::new(CLUSTER_COUNT).options(options).partial_fit(x, None),
        BisectingKMeans::new(CLUSTER_COUNT).options(options).fit(x),
    ];
    let serialize_model = |model: Result<Model<X::Float>>| {
        let model = model.expect("fitting the fixed rows should succeed");
        let json = serde_json::to_vec(&model).expect("a fitted model should serialize to JSON");
        [(InputKind::Json, json), (InputKind::Postcard, encode_message(&model))]
    };
    models.into_iter().flat_map(serialize_model).collect()
}

/// Returns valid inputs for every `InputKind` and `Config`.
pub fn generate_seeds() -> BTreeSet<Vec<u8>> {
    let mut seeds = BTreeSet::new();
    for config in (0..Config::COUNT).map(Config) {
        let mut messages = if config.is_float32() {
            with_rows!(config, f32, |x| serialize_models(x, config))
        } else {
            with_rows!(config, f64, |x| serialize_models(x, config))
        };
        let mut encoded_replies = Vec::new();
        run_distributed_fit(config, |request| {
            let reply = serve_request(request, 0, config)?;
            encoded_replies.extend(encode_message(&reply));
            messages.extend([
                (InputKind::Request, encode_message(request)),
                (InputKind::Merge, encode_message(&reply).repeat(2)),
            ]);
            Ok(reply)
        })
        .expect("fitting the fixed rows should succeed");
        messages.extend([(InputKind::Replay, encoded_replies), (InputKind::Corrupt, vec![u8::MAX, 0, 0, 0])]);
        seeds.extend(
            messages.into_iter().map(|(kind, message)| [vec![kind as u8, config.0], message].concat()),
        );
    }
    seeds
}
