//! Looks at the ring of samples from the outside, without reading from it.

use std::ffi::CString;
use std::num::NonZeroUsize;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result};
use dnsxdp_tests::Node;
use nix::errno::Errno;
use nix::libc;
use nix::sys::mman::{MapFlags, ProtFlags, mmap, munmap};
use nix::unistd::{SysconfVar, sysconf};

/// How many bytes the kernel has ever put into the ring.
pub fn produced(node: &Node) -> Result<u64> {
    const BPF_OBJ_GET: libc::c_int = 7;
    let path = CString::new(node.pin_dir().join("samples").as_os_str().as_bytes())?;
    let attributes = [path.as_ptr() as u64, 0];
    // SAFETY: the kernel only reads the attributes, and the path that they point to.
    let fd = Errno::result(unsafe {
        libc::syscall(
            libc::SYS_bpf,
            BPF_OBJ_GET,
            &raw const attributes,
            size_of_val(&attributes),
        )
    })?;
    // SAFETY: the descriptor is new, and nobody else's.
    let ring = unsafe { OwnedFd::from_raw_fd(fd.try_into()?) };
    let page = sysconf(SysconfVar::PAGE_SIZE)?.context("no page size")?;
    let size = NonZeroUsize::try_from(usize::try_from(page)?)?;
    // SAFETY: the second page starts with the producer's position, and is unmapped after the read.
    unsafe {
        let mapped = mmap(
            None,
            size,
            ProtFlags::PROT_READ,
            MapFlags::MAP_SHARED,
            &ring,
            page,
        )?;
        let position = mapped.cast::<u64>().read_volatile();
        munmap(mapped, size.get())?;
        Ok(position)
    }
}
