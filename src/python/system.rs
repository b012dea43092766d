//! Operating system facilities that the bindings need and the standard library lacks.

#[cfg(not(target_os = "linux"))]
pub(super) use fallback::AddressSpace;
#[cfg(target_os = "linux")]
pub(super) use linux::AddressSpace;

#[cfg(target_os = "linux")]
mod linux {
    /// A reserved address range. It counts against the process's address space limit until dropped, and uses
    /// no physical memory.
    pub struct AddressSpace {
        start: usize,
        bytes: usize,
    }

    impl AddressSpace {
        pub fn try_reserve(bytes: usize) -> Option<Self> {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
            // SAFETY: a new anonymous mapping at a kernel-chosen address does not affect existing memory.
            let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, libc::PROT_NONE, flags, -1, 0) };
            (start != libc::MAP_FAILED).then(|| Self { start: start as usize, bytes })
        }
    }

    impl Drop for AddressSpace {
        fn drop(&mut self) {
            // SAFETY: `try_reserve` created this mapping, and no reference points into it.
            unsafe { libc::munmap(self.start as *mut _, self.bytes) };
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod fallback {
    /// A no-op: address space limits are handled only on Linux.
    pub struct AddressSpace;

    impl AddressSpace {
        pub fn try_reserve(_bytes: usize) -> Option<Self> {
            Some(Self)
        }
    }
}
