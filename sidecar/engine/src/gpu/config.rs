//! Which OpenCL device an engine may use.

use std::path::PathBuf;

/// What kind of OpenCL device to look for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum GpuUse {
    /// A GPU that shares the host's memory.
    #[default]
    Auto,
    /// None.
    Off,
    /// A device that is really the CPU, such as PoCL's, to test with. It reports as `gpu-model`.
    Model,
    /// A setting that is none of these. It turns the GPU off, and status says so.
    Unknown(String),
}

/// Where to find a GPU.
#[derive(Clone, Debug)]
pub struct GpuConfig {
    /// `MEMLANE_GPU`: `auto`, `off` or `model`.
    pub usage: GpuUse,
    /// `MEMLANE_OPENCL_LIBRARY`: the OpenCL loader.
    pub library: PathBuf,
    /// Where device nodes are. The library is loaded only if a GPU has one.
    pub dev: PathBuf,
    /// Lets the model stand for hardware, to test what `auto` does with a gain.
    #[cfg(test)]
    pub poses_as_gpu: bool,
}

impl Default for GpuConfig {
    fn default() -> Self {
        Self {
            usage: GpuUse::Auto,
            library: "libOpenCL.so.1".into(),
            dev: "/dev".into(),
            #[cfg(test)]
            poses_as_gpu: false,
        }
    }
}

impl GpuConfig {
    /// The default, with what the environment gives.
    pub fn from_env() -> Self {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let default = Self::default();
        let usage = variable("MEMLANE_GPU").unwrap_or("auto".into());
        Self {
            usage: match &*usage.to_string_lossy() {
                "auto" => GpuUse::Auto,
                "off" => GpuUse::Off,
                "model" => GpuUse::Model,
                other => GpuUse::Unknown(other.into()),
            },
            library: variable("MEMLANE_OPENCL_LIBRARY").map_or(default.library, PathBuf::from),
            ..Self::default()
        }
    }

    /// What there is to load the library for, found without loading it; or why there is nothing.
    pub(super) fn prospect(&self) -> Result<String, String> {
        match &self.usage {
            GpuUse::Off => Err("MEMLANE_GPU is off".into()),
            GpuUse::Unknown(other) => {
                Err(format!("MEMLANE_GPU is {other:?}; use auto, off or model"))
            }
            GpuUse::Model => Ok("gpu-model".into()),
            GpuUse::Auto => Some(self.device_nodes().join(" "))
                .filter(|nodes| !nodes.is_empty())
                .ok_or_else(|| format!("{} has no GPU's device node", self.dev.display())),
        }
    }

    /// Render nodes, and the nodes of the drivers that have none.
    fn device_nodes(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.dev.join("dri"))
            .into_iter()
            .flatten();
        let names = entries.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
        let others = ["nvhost-gpu", "nvidia0", "mali0", "kgsl-3d0", "dxg"];
        let others = others
            .into_iter()
            .filter(|name| self.dev.join(name).exists());
        let mut nodes: Vec<String> = names.filter(|name| name.starts_with("renderD")).collect();
        nodes.extend(others.map(String::from));
        nodes.sort_unstable();
        nodes
    }
}
