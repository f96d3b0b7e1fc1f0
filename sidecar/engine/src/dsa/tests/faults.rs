//! Page faults and errors within a job.

use rustix::mm::{Advice, madvise};

use super::*;

/// A buffer of ordinary pages, none of them mapped.
fn untouched(len: usize) -> Buffer {
    let buffer = Buffer::new(len).unwrap();
    // SAFETY: this advice changes no contents.
    let _ = unsafe { madvise(buffer.at(0).cast(), len, Advice::LinuxNoHugepage) };
    buffer
}

#[test]
fn a_destination_that_was_only_read_faults_and_is_then_populated_for_writing_at_once() {
    let rig = Rig::new("on");
    let buffers = Buffers {
        destination: untouched(MIB),
        ..Buffers::new(MIB)
    };
    assert!(
        buffers
            .destination
            .iter()
            .step_by(4096)
            .all(|byte| *std::hint::black_box(byte) == 0)
    );
    execute(&rig.dsa, &buffers.copies(1)).unwrap();
    assert!(buffers.are_equal());
    assert_eq!(rig.queue().page_faults, 1);
}

#[test]
fn a_partial_completion_resumes_where_it_stopped_and_is_counted() {
    let rig = Rig::new("on");
    let mut buffers = Buffers {
        destination: untouched(64 * KIB),
        ..Buffers::new(64 * KIB)
    };
    buffers.destination[..48 * KIB].fill(1);
    let (dst, src) = (buffers.destination.at(0), buffers.source.at(0));
    let outcomes = execute(
        &rig.dsa,
        &[Op::CopyCrc {
            dst,
            src,
            len: 64 * KIB,
            seed: 7,
        }],
    )
    .unwrap();
    assert!(buffers.are_equal());
    assert_eq!(
        outcomes,
        [Outcome::Crc(crc32c::crc32c_append(7, &buffers.source))]
    );
    assert_eq!(rig.device.tally().bytes, (64 + 16) << 10);
    assert_eq!((rig.queue().page_faults, rig.queue().bytes), (1, 64 << 10));
}

#[test]
fn write_faults_without_progress_are_retried_a_bounded_number_of_times() {
    let rig = Rig::new("page-faults=1");
    let destination = Buffers::new(4 * KIB).destination;
    let fill = Op::Fill {
        dst: destination.at(0),
        pattern: 1,
        len: 100,
    };
    assert_eq!(
        declined(execute(&rig.dsa, &[fill])),
        Fallback::DsaPageFaults
    );
    let queue = rig.queue();
    assert_eq!((queue.page_faults, queue.errors, queue.failures), (4, 0, 0));
}

#[test]
fn a_fault_on_a_batchs_list_resubmits_the_members_that_it_did_not_reach() {
    let rig = Rig::new("page-faults=0.1,seed=3");
    for _ in 0..200 {
        assert_copies(&rig.dsa, 512 * KIB, 2);
    }
    assert!(rig.queue().page_faults > rig.device.tally().page_faults);
}

#[test]
fn a_passing_error_is_retried_and_its_raw_status_is_kept() {
    let rig = Rig::new("errors=0.05,max-transfer=4096");
    assert_copies(&rig.dsa, MIB, 1);
    let queue = rig.queue();
    assert!(queue.errors > 0 && queue.failures == 0);
    assert_eq!(queue.last_error.unwrap(), "0x20 (hardware error)");
}

#[test]
fn a_lasting_error_retires_the_queue_with_its_raw_status() {
    let rig = Rig::new("errors=1");
    assert_eq!(
        declined(execute(&rig.dsa, &Buffers::new(4 * KIB).copies(1))),
        Fallback::DsaFailed
    );
    assert!(rig.queue().last_failure.unwrap().reason.contains("0x20"));
}

#[test]
fn a_faulted_copy_stays_out_of_the_latency_model() {
    let rig = Rig::new("on");
    let buffers = Buffers {
        destination: untouched(64 * KIB),
        ..Buffers::new(64 * KIB)
    };
    let measure = || execute_by(&rig.dsa, &buffers.copies(1), false, Some(Path::Enqcmd));
    assert_eq!(declined(measure()), Fallback::DsaPageFaults);
    measure().unwrap();
}

#[test]
fn an_operation_that_the_queue_withholds_is_never_submitted() {
    let machine = Machine::with(&["wq0.0"]);
    machine.set("wq0.0/op_config", "00000000,0000000f");
    let (dsa, buffers) = (machine.dsa(), Buffers::new(4 * KIB));
    let crc = Op::Crc {
        src: buffers.source.at(0),
        len: 9,
        seed: 0,
    };
    assert_eq!(declined(execute(&dsa, &[crc])), Fallback::DsaUnsupported);
    assert_copies(&dsa, 4 * KIB, 1);
    assert_eq!(dsa.status().queues[0].errors, 0);
}
