use std::cell::Cell;
use std::thread::LocalKey;

/// Runs `work` with a per-thread setting at `value`, and restores the setting even if `work` panics.
pub fn with_setting<S: Copy, T>(setting: &'static LocalKey<Cell<S>>, value: S, work: impl FnOnce() -> T) -> T {
    struct Restore<S: Copy + 'static>(&'static LocalKey<Cell<S>>, S);

    impl<S: Copy> Drop for Restore<S> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }

    let _restore = Restore(setting, setting.replace(value));
    work()
}
