//! Numbers of the DNS wire format.

pub const TYPE_A: u16 = 1;
pub const TYPE_SOA: u16 = 6;
pub const TYPE_PTR: u16 = 12;
pub const TYPE_AAAA: u16 = 28;
pub const TYPE_SRV: u16 = 33;
pub const DNS_HEADER: usize = 12;
/// The longest query that is answered, and the longest reply that any client takes.
pub(super) const PLAIN_LIMIT: usize = 512;

pub(super) const NO_ERROR: u8 = 0;
pub(super) const NAME_ERROR: u8 = 3;

// The flags, as they lie in the little-endian word of a header's bytes 2 to 9.
pub(super) const QR: u64 = 0x80;
pub(super) const RD: u64 = 0x01;
pub(super) const CD: u64 = 0x10 << 8;
pub(super) const AD: u64 = 0x20 << 8;
/// The flags that a reply repeats from its query.
pub const COPIED_FLAGS: u64 = RD | CD;
/// That word with no flag, and one question.
pub(super) const ONE_QUESTION: u64 = 1 << 24;

/// The 20 bytes before the UDP header, that, and the DNS header. With IPv4 these are all headers
/// after Ethernet's, so one pointer and one bounds check serve them.
pub(super) type Headers = [u8; NAME];
pub(super) const PORTS: usize = 20;
pub(super) const UDP_LEN: usize = PORTS + 4;
pub(super) const UDP_CHECKSUM: usize = PORTS + 6;
pub(super) const ID: usize = PORTS + 8;
pub(super) const FLAGS: usize = ID + 2;
pub(super) const ADDITIONAL: usize = ID + 10;
pub(super) const NAME: usize = ID + DNS_HEADER;
/// The headers, the type and the class.
pub(super) const AROUND_NAME: usize = NAME + 4;
