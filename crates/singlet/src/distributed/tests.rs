//! [`DataParallel`] on ranks that are threads, which needs no MPI.

use std::sync::{Arc, Barrier};

use parking_lot::Mutex;

use super::collectives::{Seat, Transport};
use super::{DataParallel, World};
use crate::checkpoint::scratch_device;
use crate::optim::{AdamW, Optimizer};
use crate::{DType, Error, Result, Tensor, Variable};

const RANKS: usize = 2;

struct Threads {
    rank: usize,
    /// What each rank sends in the current call.
    mailboxes: Arc<(Mutex<[Vec<u8>; RANKS]>, Barrier)>,
}

impl Threads {
    fn everyones(&self, own: &[u8]) -> [Vec<u8>; RANKS] {
        let (sent, barrier) = &*self.mailboxes;
        sent.lock()[self.rank] = own.to_vec();
        barrier.wait();
        let all = sent.lock().clone();
        barrier.wait();
        all
    }
}

impl Transport for Threads {
    fn seat(&self) -> Seat {
        Seat { rank: self.rank, size: RANKS, local_rank: self.rank }
    }

    fn broadcast(&self, bytes: &mut [u8]) {
        let [first, ..] = self.everyones(bytes);
        bytes.copy_from_slice(&first);
    }

    fn all_gather(&self, own: &[u8], all: &mut [u8]) {
        all.copy_from_slice(&self.everyones(own).concat());
    }

    fn all_to_all(&self, sent: &[u8], received: &mut [u8]) {
        let part = sent.len() / RANKS;
        received
            .copy_from_slice(&self.everyones(sent).map(|bytes| bytes[self.rank * part..][..part].to_vec()).concat());
    }

    fn leave(self: Box<Self>) {}
}

/// Takes two steps, while the device of rank 1 refuses one allocation. Returns the bits of the weights and the state,
/// and how many calls had to be repeated.
fn train(world: &World, averages_first: bool, refused: Option<usize>) -> Result<(Vec<u64>, usize)> {
    let device = scratch_device()?;
    let ramp = |len: usize, dtype| Tensor::arange(len, &device)?.cast(dtype).add(1.0);
    // A bucket for each dtype.
    let kinds = [(9, DType::F32), (6, DType::F32), (11, DType::BF16), (5, DType::F64)];
    let parameters = kinds.map(|(len, dtype)| Variable::new(ramp(len, dtype).unwrap()));
    let mut optimizer = DataParallel::new(AdamW::new(parameters.clone()).learning_rate(0.1), world)?;

    device.refuse_allocation_after(refused.filter(|_| world.rank() == 1));
    let mut repeats = 0;
    for step in 0..2 {
        let term = |weights: &Variable| {
            weights.value().cast(DType::F32).mul((1 + step + world.rank()) as f64)?.sin()?.sum(.., false)
        };
        let mut loss = Tensor::stack(&parameters.iter().map(term).collect::<Result<Vec<_>>>()?, 0)?.sum(.., false)?;
        let mut gradients = loss.backward()?;
        if averages_first {
            (loss, gradients) = repeated(&mut repeats, || optimizer.average(&loss, gradients.clone()))?;
            gradients.require_finite(&loss)?;
            gradients.clip_norm(0.5)?;
        }
        repeated(&mut repeats, || optimizer.step(&gradients))?;
    }
    device.refuse_allocation_after(None);

    let names: Vec<(String, Variable)> = (0_usize..).map(|at| at.to_string()).zip(parameters.clone()).collect();
    let mut bits = Vec::new();
    for tensor in optimizer.state(&names)?.into_values().chain(parameters.iter().map(Variable::value)) {
        bits.extend(tensor.to_vec::<f64>()?.into_iter().map(f64::to_bits));
    }
    Ok((bits, repeats))
}

fn repeated<T>(repeats: &mut usize, mut call: impl FnMut() -> Result<T>) -> Result<T> {
    let outcome = call();
    if !matches!(outcome, Err(Error::OutOfMemory { .. })) {
        return outcome;
    }
    *repeats += 1;
    call()
}

fn on_each_rank<T: Send>(work: impl Fn(&World) -> Result<T> + Sync) -> [T; RANKS] {
    let (mailboxes, work) = (Arc::new((Mutex::default(), Barrier::new(RANKS))), &work);
    std::thread::scope(|scope| {
        let threads = std::array::from_fn(|rank| {
            let transport = Threads { rank, mailboxes: mailboxes.clone() };
            scope.spawn(move || World::run_connected(|| Ok(Box::new(transport)), work).unwrap())
        });
        threads.map(|thread| thread.join().unwrap())
    })
}

#[test]
fn a_rank_that_runs_out_of_memory_anywhere_repeats_its_call_and_all_get_the_same_bits() {
    for averages_first in [false, true] {
        let [(expected, _), _] = on_each_rank(|world| train(world, averages_first, None));
        for refused in 0.. {
            let [first, second] = on_each_rank(|world| train(world, averages_first, Some(refused)));
            assert!(first == (expected.clone(), 0) && second.0 == expected, "after allocation {refused} was refused");
            if second.1 == 0 {
                assert!(refused > 20, "only {refused} allocations were tried");
                break;
            }
        }
    }
}
