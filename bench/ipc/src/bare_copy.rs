//! A call's copy with nothing around it, between two segments like the sidecar's: by the calibrated
//! engine with its default options, or by `memcpy` on every core.

use std::{io, thread};

use memlane_engine::{Config, Engine, EngineKind, Op, Options};
use memlane_wire::fork::LocalFd;
use memlane_wire::segment::{self, HUGE_PAGE, Pages, Segment};

use crate::Result;
use crate::worker::{Mode, Path, Subject};

pub struct BareCopy {
    engine: Engine,
    source: Segment,
    destination: Segment,
    len: usize,
    copied_by: Option<EngineKind>,
    mode: Mode,
    cores: usize,
}

impl BareCopy {
    pub fn new(len: usize) -> Result<Self> {
        if len < size_of::<u64>() {
            return Err("a copy must be long enough to hold its stamp".into());
        }
        let engine = Engine::new(Config::from_env());
        engine.set_calibration(engine.calibrate());
        Ok(Self {
            engine,
            source: new_segment(len)?,
            destination: new_segment(len)?,
            len,
            copied_by: None,
            mode: Mode::Sync,
            cores: thread::available_parallelism()?.get(),
        })
    }
}

impl Subject for BareCopy {
    fn call(&mut self, stamp: u64) -> Result<bool> {
        let (src, dst) = (self.source.start(), self.destination.start());
        let stamped = [0, self.len - size_of::<u64>()];
        let copy = Op::Copy {
            dst: dst.as_ptr(),
            src: src.as_ptr(),
            len: self.len,
        };
        let options = Options {
            inject: self.engine.fits_cache(self.len),
            ..Options::default()
        };
        // SAFETY: both segments are writable, hold at least `len` bytes and are shared with nobody,
        // and each stamp lies within those bytes.
        unsafe {
            for offset in stamped {
                src.add(offset).cast::<u64>().write_unaligned(stamp);
            }
            self.copied_by = if self.mode == Mode::Memcpy {
                let src = std::slice::from_raw_parts(src.as_ptr(), self.len);
                let dst = std::slice::from_raw_parts_mut(dst.as_ptr(), self.len);
                memcpy_in_parts(src, dst, self.cores);
                Some(EngineKind::Cpu)
            } else {
                Some(self.engine.run(&[copy], &options)?.engine)
            };
            let arrived = |&offset| dst.add(offset).cast::<u64>().read_unaligned() == stamp;
            Ok(stamped.iter().all(arrived))
        }
    }

    fn set_mode(&mut self, mode: Mode) {
        self.mode = mode;
    }

    fn path(&mut self) -> Result<Option<Path>> {
        Ok(Some(Path {
            delivery: None,
            engine: self.copied_by.map(EngineKind::name),
            copies: 1,
            page_size: self.source.page_size().min(self.destination.page_size()),
        }))
    }
}

fn memcpy_in_parts(src: &[u8], dst: &mut [u8], parts: usize) {
    let len = src.len().div_ceil(parts);
    let mut parts = dst.chunks_mut(len).zip(src.chunks(len));
    let own = parts.next();
    thread::scope(|scope| {
        parts.for_each(|(dst, src)| drop(scope.spawn(|| dst.copy_from_slice(src))));
        own.into_iter()
            .for_each(|(dst, src)| dst.copy_from_slice(src));
    });
}

fn new_segment(len: usize) -> io::Result<Segment> {
    let create = |pages| segment::create("bare-copy", len.next_multiple_of(HUGE_PAGE), pages);
    Segment::map_as_writer(LocalFd::open(|| {
        create(Pages::Huge).or_else(|_| create(Pages::Ordinary))
    })?)
}
