//! The copy that `isolated` delivery makes, with nothing around it: the calibrated engine, its
//! default options, and two segments like the sidecar's.

use std::io;

use memlane_engine::{Config, Engine, EngineKind, Op, Options};
use memlane_wire::fork::LocalFd;
use memlane_wire::segment::{self, HUGE_PAGE, Pages, Segment};

use crate::Result;
use crate::worker::{Path, Subject};

pub struct BareCopy {
    engine: Engine,
    source: Segment,
    destination: Segment,
    len: usize,
    copied_by: Option<EngineKind>,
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
            self.copied_by = Some(self.engine.run(&[copy], &options)?.engine);
            let arrived = |&offset| dst.add(offset).cast::<u64>().read_unaligned() == stamp;
            Ok(stamped.iter().all(arrived))
        }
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

fn new_segment(len: usize) -> io::Result<Segment> {
    let create = |pages| segment::create("bare-copy", len.next_multiple_of(HUGE_PAGE), pages);
    Segment::map_as_writer(LocalFd::open(|| {
        create(Pages::Huge).or_else(|_| create(Pages::Ordinary))
    })?)
}
