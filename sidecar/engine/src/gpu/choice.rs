//! Which of a machine's OpenCL devices to use.

use super::GpuUse;
use super::api::{self, Api, Handle};

/// What a device says about itself.
pub struct Description {
    pub name: String,
    pub kinds: u64,
    pub shares_host_memory: bool,
    pub little_endian: bool,
}

impl Description {
    /// Why the device will not do. Some CPU devices claim every kind at once.
    pub fn flaw(&self, usage: &GpuUse) -> Option<&'static str> {
        let is_cpu = self.kinds & api::DEVICE_TYPE_CPU != 0;
        let is_software = ["llvmpipe", "swiftshader"]
            .iter()
            .any(|name| self.name.to_lowercase().contains(name));
        match usage {
            GpuUse::Model if !is_cpu => Some("is no model"),
            GpuUse::Auto if is_cpu || is_software => Some("runs on the CPU"),
            GpuUse::Auto if self.kinds & api::DEVICE_TYPE_GPU == 0 => Some("is no GPU"),
            _ if !self.shares_host_memory => Some("has memory of its own"),
            _ if !self.little_endian => Some("is big-endian"),
            _ => None,
        }
    }
}

fn describe(api: &Api, device: Handle) -> Description {
    let info = |name| {
        // SAFETY: the device is the library's own, and the helpers pass room of the size that they state.
        move |size, out, written| unsafe { (api.clGetDeviceInfo)(device, name, size, out, written) }
    };
    Description {
        name: api::text(info(api::DEVICE_NAME)),
        kinds: api::number(info(api::DEVICE_TYPE)),
        shares_host_memory: api::number(info(api::DEVICE_HOST_UNIFIED_MEMORY)) != 0,
        little_endian: api::number(info(api::DEVICE_ENDIAN_LITTLE)) != 0,
    }
}

/// The first device that will do, and its name.
pub fn choose(api: &Api, usage: &GpuUse) -> Result<(Handle, String), String> {
    // SAFETY: `list` passes room of the size that it states.
    let platforms =
        api::list(|room, out, count| unsafe { (api.clGetPlatformIDs)(room, out, count) });
    let devices = platforms.into_iter().flat_map(|platform| {
        // SAFETY: as above.
        api::list(|room, out, count| unsafe {
            (api.clGetDeviceIDs)(platform, api::DEVICE_TYPE_ALL, room, out, count)
        })
    });
    let mut flaws = String::new();
    for device in devices {
        let description = describe(api, device);
        match description.flaw(usage) {
            Some(flaw) => flaws += &format!("{} {flaw}; ", description.name),
            None => return Ok((device, description.name)),
        }
    }
    Err(flaws + "install an OpenCL driver for a GPU that shares the host's memory")
}
