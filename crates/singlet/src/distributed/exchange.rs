//! Passes a tensor of each bucket through a collective. While the host waits for one bucket, the device is at work on the
//! next, and the network on the one before.
//!
//! What has been sent cannot be taken back. So a rank that runs out of memory remembers how far it came, and goes on
//! from there when it is called again. The other ranks only see that it is slow.

use std::collections::VecDeque;

use super::World;
use super::bucket::Bucket;
use super::collectives::Peers;
use crate::{Error, Result, Tensor};

/// The progress of one exchange, whose collective gives a `T` for each bucket.
#[derive(Default)]
pub struct Exchange<T> {
    sent: usize,
    delivered: usize,
    /// The results that come after those delivered.
    arrived: VecDeque<T>,
}

impl<T: Send + 'static> Exchange<T> {
    /// Those of `buckets` that have yet to be sent.
    pub fn unsent<'a>(&self, buckets: &'a [&'a Bucket]) -> &'a [&'a Bucket] {
        &buckets[self.sent..]
    }

    /// Sends what `tensor_of` gives for each unsent bucket, and hands each result to `receive`.
    pub fn run<C: FnOnce(&Peers, Vec<u8>) -> Result<T> + Send + 'static>(
        &mut self,
        world: &World,
        buckets: &[&Bucket],
        mut tensor_of: impl FnMut(&Bucket) -> Result<Tensor>,
        collective_of: impl Fn(&Bucket) -> C,
        mut receive: impl FnMut(&Bucket, &T) -> Result<()>,
    ) -> Result<()> {
        let unsent = self.unsent(buckets);
        let mut readings = unsent.iter().map(|bucket| tensor_of(bucket)?.start_read()).peekable();
        let mut in_flight = VecDeque::new();
        let mut outcome = self.deliver(buckets, &mut receive).and_then(|()| {
            for bucket in unsent {
                let reading = readings.next().expect("each bucket is read")?;
                readings.peek();
                let (bytes, collective) = (reading.bytes()?, collective_of(bucket));
                in_flight.push_back(world.start(move |peers| collective(peers, bytes))?);
                self.sent += 1;
                while let Some(result) = in_flight.front().and_then(|awaited| awaited.poll()) {
                    in_flight.pop_front();
                    self.arrived.push_back(result?);
                }
                self.deliver(buckets, &mut receive)?;
            }
            Ok(())
        });
        for awaited in in_flight {
            if outcome.is_err() && !can_be_resumed(&outcome) {
                break;
            }
            self.arrived.push_back(awaited.wait()?);
            outcome = outcome.and_then(|()| self.deliver(buckets, &mut receive));
        }
        outcome
    }

    fn deliver(&mut self, buckets: &[&Bucket], receive: &mut impl FnMut(&Bucket, &T) -> Result<()>) -> Result<()> {
        while let Some(result) = self.arrived.front() {
            receive(buckets[self.delivered], result)?;
            self.arrived.pop_front();
            self.delivered += 1;
        }
        Ok(())
    }
}

/// Whether a call failed in a way that repeating it can mend.
pub fn can_be_resumed<T>(outcome: &Result<T>) -> bool {
    matches!(outcome, Err(Error::OutOfMemory { .. }))
}
