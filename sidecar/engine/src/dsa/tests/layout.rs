//! Layouts and constants against `linux/idxd.h`, and encodings against the system's assembler.

use std::fmt::Write;
use std::mem::offset_of;
use std::process::Command;

use crate::dsa::descriptor::{Descriptor, Flags, Opcode, Record, Status};

/// Compiles and runs a C program, and returns what it prints. Cargo links with `cc` already.
fn run_c(source: &str) -> Vec<u8> {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("main.c"), source).unwrap();
    let compiled = Command::new("cc")
        .args(["main.c", "-o", "main"])
        .current_dir(&directory)
        .output()
        .unwrap();
    let complaint = String::from_utf8_lossy(&compiled.stderr);
    assert!(
        compiled.status.success(),
        "cc failed (are the kernel's headers installed?):\n{complaint}"
    );
    let ran = Command::new(directory.path().join("main"))
        .output()
        .unwrap();
    assert!(ran.status.success());
    ran.stdout
}

const PRELUDE: &str = "#include <stddef.h>\n#include <stdio.h>\n#include <linux/idxd.h>\n";

#[test]
fn constants_and_the_record_match_the_kernels_header() {
    let field = |name| format!("offsetof(struct dsa_completion_record, {name})");
    let facts: [(String, usize); _] = [
        ("sizeof(struct dsa_hw_desc)".into(), size_of::<Descriptor>()),
        (
            "sizeof(struct dsa_completion_record)".into(),
            size_of::<Record>(),
        ),
        (field("status"), offset_of!(Record, status)),
        (field("result"), offset_of!(Record, result)),
        (field("bytes_completed"), offset_of!(Record, completed)),
        (field("fault_addr"), offset_of!(Record, fault_address)),
        (field("crc_val"), offset_of!(Record, crc)),
        ("DSA_COMP_SUCCESS".into(), Status::SUCCESS.0.into()),
        (
            "DSA_COMP_PAGE_FAULT_NOBOF".into(),
            Status::PAGE_FAULT.0.into(),
        ),
        (
            "DSA_COMP_PAGE_FAULT_IR".into(),
            Status::PAGE_REQUEST_REFUSED.0.into(),
        ),
        (
            "DSA_COMP_BATCH_FAIL".into(),
            Status::BATCH_MEMBER_FAILED.0.into(),
        ),
        (
            "DSA_COMP_BATCH_PAGE_FAULT".into(),
            Status::BATCH_LIST_FAULT.0.into(),
        ),
        ("DSA_COMP_STATUS_MASK".into(), Status::CODE_MASK.into()),
        ("IDXD_OP_FLAG_CC".into(), Flags::CACHE_CONTROL.0.into()),
        ("DSA_OPCODE_BATCH".into(), Opcode::Batch as usize),
    ];
    let mut program = PRELUDE.to_owned();
    for (expression, ours) in facts {
        writeln!(
            program,
            "_Static_assert({expression} == {ours}, \"{expression} is not {ours}\");"
        )
        .unwrap();
    }
    run_c(&(program + "int main(void) { return 0; }"));
    assert_eq!((align_of::<Descriptor>(), align_of::<Record>()), (64, 32));
}

#[test]
fn every_descriptor_equals_the_one_that_c_builds_from_the_kernels_header() {
    let (a, b, c, n) = (
        0x1122_3344_5566_7788,
        0x2233_4455_6677_8899,
        0x3344_5566_7788_99aa,
        0x4455_6677,
    );
    let cases = [
        (Descriptor::no_op(), "NOOP", ""),
        (Descriptor::drain(), "DRAIN", ""),
        (
            Descriptor::batch(a, n),
            "BATCH",
            "d.desc_list_addr = A; d.desc_count = N;",
        ),
        (
            Descriptor::copy(a, b, n),
            "MEMMOVE",
            "d.src_addr = A; d.dst_addr = B; d.xfer_size = N;",
        ),
        (
            Descriptor::fill(a, b, n).injecting(),
            "MEMFILL",
            "d.pattern = A; d.dst_addr = B; d.xfer_size = N; d.flags |= IDXD_OP_FLAG_CC;",
        ),
        (
            Descriptor::compare(a, b, n).injecting(),
            "COMPARE",
            "d.src_addr = A; d.src2_addr = B; d.xfer_size = N;",
        ),
        (
            Descriptor::dualcast(a, b, c, n),
            "DUALCAST",
            "d.src_addr = A; d.dst_addr = B; d.dest2 = C; d.xfer_size = N;",
        ),
        (
            Descriptor::crc(a, n, !n).injecting(),
            "CRCGEN",
            "d.src_addr = A; d.xfer_size = N; d.crc_seed = ~N;",
        ),
        (
            Descriptor::copy_crc(a, b, n, !n),
            "COPY_CRC",
            "d.src_addr = A; d.dst_addr = B; d.xfer_size = N; d.crc_seed = ~N;",
        ),
    ];
    let record = Record::default();
    let mut program =
        format!("{PRELUDE}#define A {a}ULL\n#define B {b}ULL\n#define C {c}ULL\n#define N {n}U\n");
    program += "int main(void) {\n";
    for (_, opcode, fields) in cases {
        writeln!(
            program,
            "{{ static struct dsa_hw_desc d; d.opcode = DSA_OPCODE_{opcode}; d.completion_addr = {:p}ULL; \
             d.flags = IDXD_OP_FLAG_CRAV | IDXD_OP_FLAG_RCR; {fields} fwrite(&d, sizeof d, 1, stdout); }}",
            &record
        )
        .unwrap();
    }
    let built = run_c(&(program + "}"));
    assert_eq!(built.len(), 64 * cases.len());
    for ((mut ours, opcode, _), theirs) in cases.into_iter().zip(built.chunks(64)) {
        ours.report_to(&record);
        assert_eq!(Descriptor::as_bytes(&[ours]), theirs, "{opcode}");
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn the_submitting_instructions_are_encoded_as_the_system_assembler_encodes_them() {
    use crate::dsa::instructions::{enqcmd, movdir64b};

    for (function, source) in [
        (
            movdir64b as *const u8,
            "sfence; movdir64b (%rsi), %rdi; ret",
        ),
        (
            enqcmd as *const u8,
            "sfence; enqcmd (%rsi), %rdi; setnz %al; ret",
        ),
    ] {
        let expected = run_c(&format!(
            "#include <stdio.h>\nextern const char first[], last[];\n\
             __asm__(\".pushsection .rodata; first: {source}; last: .popsection\");\n\
             int main(void) {{ fwrite(first, 1, last - first, stdout); }}"
        ));
        assert!(
            expected
                .windows(3)
                .any(|opcode| opcode == [0x0f, 0x38, 0xf8])
        );
        // SAFETY: code is readable, and more code follows this function.
        let ours = unsafe { std::slice::from_raw_parts(function, expected.len()) };
        assert_eq!(ours, expected, "{source}");
    }
}

#[test]
fn a_resumed_fill_keeps_its_pattern_in_phase() {
    let mut fill = Descriptor::fill(u64::from_le_bytes(*b"abcdefgh"), 1000, 100);
    fill.advance(11, 0);
    assert_eq!(
        fill,
        Descriptor::fill(u64::from_le_bytes(*b"defghabc"), 1011, 89)
    );
}
