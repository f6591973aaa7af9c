//! Any bytes are refused as a backup, or can be read to their end.
//!
//! A fuzzer never finds a checksum. So the bytes are also cut into frames that are given the right ones, which takes
//! them on to the code that reads each frame's content.
#![no_main]

use std::io::Cursor;

use waystation_message::backup::{Backup, BackupWriter, Frame};

fn read(file: &[u8]) {
    let Ok(mut backup) = Backup::open(Cursor::new(file)) else { return };
    for source in 0..backup.sources().len() {
        assert!(backup.messages(source).all(|message| message.is_ok()));
    }
}

fn put_checked(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend(bytes);
    out.extend(crc32fast::hash(bytes).to_be_bytes());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    read(bytes);

    let mut writer = BackupWriter::new(Vec::new()).expect("a write to memory");
    for (kind, content) in bytes.split(|&byte| byte == b'\n').filter_map(<[u8]>::split_first) {
        let mut framed = Vec::new();
        put_checked(&mut framed, &[&[*kind][..], &(content.len() as u32).to_be_bytes()].concat());
        put_checked(&mut framed, content);
        for frame in Frame::read_all(&framed).unwrap_or_default() {
            writer.write(&frame).expect("a write to memory");
        }
    }
    read(&writer.finish().expect("a write to memory"));
});
