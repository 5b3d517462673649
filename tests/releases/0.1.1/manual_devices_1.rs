use singlet::{Device, DeviceOptions, Fallback, Selection};

fn open_strictly() -> singlet::Result<Device> {
    DeviceOptions::from_env()?.device(Selection::Gpu).fallback(Fallback::Deny).open()
}
