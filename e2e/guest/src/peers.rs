//! The client and the server. Each asks the kernel, not the SDK, where the pages it reads are.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use memlane::bulk::Bulk;
use memlane::cache::{Block, Cache, CacheOptions, CopyPlan};
use memlane::{CallOptions, Client, ConnectOptions, Message, Server, View};
use memlane_engine::numa::node_of_address;
use rustix::fs::{MemfdFlags, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap};
use serde::{Deserialize, Serialize};

/// Emulation on a busy host is slow.
pub const PATIENCE: Duration = Duration::from_secs(60);
const SERVICE: &str = "echo";

/// Where a received payload lies.
#[derive(Debug, Serialize, Deserialize)]
pub struct Pages {
    /// Each NUMA node that holds any of it.
    pub nodes: Vec<u32>,
    page_kib: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Answer {
    pub request: Pages,
    pub reply: Pages,
}

impl Answer {
    pub fn page_kib(&self) -> [usize; 2] {
        [self.request.page_kib, self.reply.page_kib]
    }
}

fn nodes_of(start: *const u8, len: usize) -> Vec<u32> {
    let node = |at| node_of_address(start.wrapping_add(at)).expect("a mapped page");
    let nodes: BTreeSet<u32> = (0..len).step_by(4096).map(node).collect();
    nodes.into_iter().collect()
}

fn inspect(view: &View) -> Pages {
    // Mappings are listed by rising address, so the last that starts at or below ours is ours.
    let maps = std::fs::read_to_string("/proc/self/numa_maps").unwrap();
    let start = |line: &str| usize::from_str_radix(line.split(' ').next().unwrap(), 16).unwrap();
    let mapping = maps
        .lines()
        .rfind(|line| start(line) <= view.as_ptr().addr())
        .unwrap();
    let page_kib = mapping
        .rsplit_once("kernelpagesize_kB=")
        .unwrap()
        .1
        .parse()
        .unwrap();
    Pages {
        nodes: nodes_of(view.as_ptr(), view.len()),
        page_kib,
    }
}

/// Echoes a private copy of each request, and says in the metadata where the request lay.
pub fn serve() {
    let kept: Mutex<Vec<Message>> = Mutex::default();
    let server = Server::bind_with(SERVICE, &ConnectOptions::new().timeout(PATIENCE)).unwrap();
    server.serve(1, |request| {
        let (message, responder) = request.into_parts();
        let view = message.data().unwrap();
        let (bytes, pages) = (
            view.to_vec::<u8>(),
            serde_json::to_string(&inspect(view)).unwrap(),
        );
        kept.lock().unwrap().push(message);
        responder.reply_with(bytes, CallOptions::new().metadata(&[("pages", &pages)]));
    });
}

/// Makes one call, and prints its [`Answer`] or its error as JSON.
pub fn call(bytes: usize, timeout: Duration) {
    let payload = &(0..251).collect::<Vec<u8>>().repeat(bytes.div_ceil(251))[..bytes];
    let client = Client::connect_with(SERVICE, &ConnectOptions::new().timeout(PATIENCE)).unwrap();
    let answer = client
        .call_with("echo", payload, CallOptions::new().timeout(timeout))
        .map(|reply| {
            let view = reply.data().unwrap();
            assert!(
                view.to_vec::<u8>() == payload,
                "the reply differs from the request"
            );
            let request = serde_json::from_str(reply.metadata().next().unwrap().1).unwrap();
            Answer {
                request,
                reply: inspect(view),
            }
        });
    println!(
        "{}",
        serde_json::to_string(&answer.map_err(|error| error.to_string())).unwrap()
    );
}

/// Caches a block under the policies that `how` names, and prints the nodes that the copy lies on.
pub fn cache(how: &str) {
    let connect = ConnectOptions::new().timeout(PATIENCE);
    let options = match how {
        "node-4" => CacheOptions::new().placement(|_| 4),
        "sidecar" => CacheOptions::new().copy(|_, _| CopyPlan::default().on_sidecar()),
        _ => CacheOptions::new(),
    };
    let cache = Cache::connect_with(options, &connect).unwrap();
    let bulk = Bulk::connect_with(&connect).unwrap();
    let region = bulk.buffer(3 << 20).unwrap();
    bulk.fill(&region, b"memlane!").unwrap().wait().unwrap();
    // SAFETY: the region keeps the bytes, and nothing writes them again.
    let block = unsafe { Block::from_raw(region.as_ptr(), region.len(), Arc::new(region)) };
    let entry = cache.access(&block).unwrap();
    let copy = entry.wait().unwrap();
    assert!(entry.weak_wait() && copy == block.bytes(), "{entry:?}");
    print!("{:?}", nodes_of(copy.as_ptr(), copy.len()));
}

/// Does what the sidecar must never make a peer do: fault in a hugepage that nobody has allocated.
pub fn touch_unbacked_hugepage() {
    const LEN: usize = 2 << 20;
    let file = memfd_create("unbacked", MemfdFlags::HUGETLB).unwrap();
    ftruncate(&file, LEN as u64).unwrap();
    // SAFETY: the write is to the start of a new, writable mapping.
    unsafe {
        let page = mmap(
            std::ptr::null_mut(),
            LEN,
            ProtFlags::WRITE,
            MapFlags::SHARED,
            &file,
            0,
        );
        page.unwrap().cast::<u8>().write_volatile(1);
    }
}
