//! BPF links for XDP, tcx and netkit.
//!
//! aya's links won't do here. They can't tell whether they are still attached, tcx takes a name that
//! may meanwhile be another interface's, XDP may fall back to an attachment that outlives us, and
//! there is none for netkit.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::libc;

/// From the kernel's `enum bpf_cmd`.
#[derive(Clone, Copy)]
enum Command {
    ObjPin = 6,
    ObjGet = 7,
    ObjGetInfoByFd = 15,
    ProgQuery = 16,
    LinkCreate = 28,
    LinkUpdate = 29,
    LinkDetach = 34,
}

const BPF_XDP: u32 = 37;
const BPF_TCX_INGRESS: u32 = 46;
const BPF_TCX_EGRESS: u32 = 47;
const BPF_NETKIT_PEER: u32 = 55;
/// The most programs that tcx and netkit take.
const BPF_MPROG_MAX: usize = 64;
const XDP_FLAGS_SKB_MODE: u32 = 1 << 1;
const XDP_FLAGS_DRV_MODE: u32 = 1 << 2;
/// With no other program named, this flag puts ours before all others.
const BPF_F_BEFORE: u32 = 1 << 3;

#[derive(Clone, Copy)]
pub enum Point {
    NativeXdp,
    GenericXdp,
    TcxIngress,
    TcxEgress,
    /// What the pod's end of a netkit pair sends. It is attached through the node's end.
    NetkitPeer,
}

impl Point {
    /// The attach type, and the flags that choose XDP's mode or the first place.
    fn type_and_flags(self) -> (u32, u32) {
        match self {
            Self::NativeXdp => (BPF_XDP, XDP_FLAGS_DRV_MODE),
            Self::GenericXdp => (BPF_XDP, XDP_FLAGS_SKB_MODE),
            Self::TcxIngress => (BPF_TCX_INGRESS, BPF_F_BEFORE),
            Self::TcxEgress => (BPF_TCX_EGRESS, BPF_F_BEFORE),
            Self::NetkitPeer => (BPF_NETKIT_PEER, BPF_F_BEFORE),
        }
    }
}

/// No interface has the index 0. A kernel without tcx fails sooner, with `EINVAL`.
pub fn has_tcx(tc_program: BorrowedFd) -> bool {
    Link::create(tc_program, 0, Point::TcxIngress)
        .is_err_and(|error| error.raw_os_error() == Some(libc::ENODEV))
}

/// The programs at a point of tcx or netkit.
pub fn program_ids(index: u32, point: Point) -> io::Result<Vec<u32>> {
    #[repr(C)]
    struct QueryAttr([u32; 4], u64, u64);
    let mut ids = vec![0_u32; BPF_MPROG_MAX];
    let target = [index, point.type_and_flags().0, 0, 0];
    let attr = QueryAttr(target, ids.as_mut_ptr() as u64, BPF_MPROG_MAX as u64);
    // SAFETY: `ids` has as many places as `attr` states, and outlives the call.
    unsafe { bpf(Command::ProgQuery, &attr) }?;
    ids.retain(|id| *id != 0);
    Ok(ids)
}

/// Dropping it detaches the program, unless it is pinned.
pub struct Link(OwnedFd);

impl Link {
    /// It never replaces another program: an occupied XDP hook is `EBUSY` or `EEXIST`.
    pub fn create(program: BorrowedFd, index: u32, point: Point) -> io::Result<Self> {
        let (kind, flags) = point.type_and_flags();
        let attr = [word(&program), index, kind, flags];
        // SAFETY: `attr` holds no pointer, and the command returns a new descriptor.
        unsafe { bpf(Command::LinkCreate, &attr).map(|fd| Self(OwnedFd::from_raw_fd(fd))) }
    }

    pub fn open(pin: &Path) -> io::Result<Self> {
        let path = CString::new(pin.as_os_str().as_bytes())?;
        // SAFETY: `path` outlives the call, and the command returns a new descriptor.
        unsafe {
            bpf(Command::ObjGet, &PathAttr::new(&path, 0)).map(|fd| Self(OwnedFd::from_raw_fd(fd)))
        }
    }

    pub fn pin(&self, pin: &Path) -> io::Result<()> {
        let path = CString::new(pin.as_os_str().as_bytes())?;
        // SAFETY: `path` outlives the call.
        unsafe { bpf(Command::ObjPin, &PathAttr::new(&path, word(&self.0))) }.map(drop)
    }

    /// Swaps the program, with no packet missed and no reset of the interface.
    pub fn update(&self, program: BorrowedFd) -> io::Result<()> {
        // SAFETY: the attribute holds no pointer.
        unsafe { bpf(Command::LinkUpdate, &[word(&self.0), word(&program)]) }.map(drop)
    }

    /// Detaches now. Removing a pin alone would do so only some time later.
    pub fn detach(self) -> io::Result<()> {
        // SAFETY: the attribute holds no pointer.
        unsafe { bpf(Command::LinkDetach, &[word(&self.0)]) }.map(drop)
    }

    /// The index of its interface, or `None` once something has detached it.
    pub fn interface(&self) -> Option<u32> {
        #[repr(C)]
        struct InfoAttr(u32, u32, u64);
        // `bpf_link_info` starts with type, id, program and padding. Each of ours has the index next.
        let mut info = [0_u32; 6];
        let attr = InfoAttr(word(&self.0), 24, info.as_mut_ptr() as u64);
        // SAFETY: `info` has the 24 bytes that `attr` states, and outlives the call.
        unsafe { bpf(Command::ObjGetInfoByFd, &attr) }.ok()?;
        Some(info[4]).filter(|index| *index != 0)
    }
}

#[repr(C)]
struct PathAttr {
    path: u64,
    fd: u32,
    flags: u32,
}

impl PathAttr {
    fn new(path: &CString, fd: u32) -> Self {
        Self {
            path: path.as_ptr() as u64,
            fd,
            flags: 0,
        }
    }
}

fn word(fd: &impl AsRawFd) -> u32 {
    fd.as_raw_fd().cast_unsigned()
}

/// # Safety
///
/// `attr` must be a start of the command's part of `union bpf_attr`, with valid pointers.
unsafe fn bpf<T>(command: Command, attr: &T) -> io::Result<RawFd> {
    // The kernel may write to the attribute, and reads the fields that we leave out as zeros.
    let mut copy = [0_u64; 8];
    assert!(size_of::<T>() <= size_of_val(&copy));
    // SAFETY: `copy` is large and aligned enough, and the caller vouches for the content.
    let result = unsafe {
        (copy.as_mut_ptr().cast::<T>()).copy_from_nonoverlapping(attr, 1);
        let size = size_of_val(&copy);
        libc::syscall(libc::SYS_bpf, command as i32, copy.as_mut_ptr(), size)
    };
    (RawFd::try_from(result).ok().filter(|fd| *fd >= 0)).ok_or_else(io::Error::last_os_error)
}
