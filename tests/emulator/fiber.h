// A stack of its own for each CUDA thread, all on one operating-system thread.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#if defined(__x86_64__) && defined(__ELF__)
#define SIMT_FAST_SWITCH  // swapcontext makes a system call, which is 20 times slower
extern "C" void simt_switch(void** save, void* load);
asm(R"(
  .pushsection .text
  .local simt_switch
simt_switch:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  ret
  .popsection
)");
#else
#define _XOPEN_SOURCE 700
#include <ucontext.h>
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace simt {

class Fiber {
 public:
  // The next `resume` starts `entry`, which must not return.
  void reset(void (*entry)()) {
#ifdef __SANITIZE_ADDRESS__
    __asan_unpoison_memory_region(stack_.get(), kStackBytes);
#endif
#ifdef SIMT_FAST_SWITCH
    void** top = reinterpret_cast<void**>(stack_.get() + kStackBytes);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(entry);
    own_ = top - 8;  // below the return address lie the six saved registers
#else
    getcontext(&own_);
    own_.uc_stack.ss_sp = stack_.get();
    own_.uc_stack.ss_size = kStackBytes;
    makecontext(&own_, entry, 0);
#endif
  }

  void resume() {
    announce(stack_.get(), kStackBytes);
    swap(caller_, own_);
    arrive(nullptr, nullptr);
  }

  // The first thing that `entry` does.
  void entered() { arrive(&caller_stack_, &caller_bytes_); }

  void suspend() {
    announce(caller_stack_, caller_bytes_);
    swap(own_, caller_);
    entered();
  }

 private:
  static constexpr size_t kStackBytes = 128 << 10;

#ifdef SIMT_FAST_SWITCH
  using Context = void*;
  static void swap(Context& from, Context& to) { simt_switch(&from, to); }
#else
  using Context = ucontext_t;
  static void swap(Context& from, Context& to) { swapcontext(&from, &to); }
#endif

#ifdef __SANITIZE_ADDRESS__
  static void announce(const void* stack, size_t bytes) {
    __sanitizer_start_switch_fiber(nullptr, stack, bytes);
  }
  static void arrive(const void** stack, size_t* bytes) {
    __sanitizer_finish_switch_fiber(nullptr, stack, bytes);
  }
#else
  static void announce(const void*, size_t) {}
  static void arrive(const void**, size_t*) {}
#endif

  std::unique_ptr<char[]> stack_{new char[kStackBytes]};
  Context own_, caller_;
  const void* caller_stack_ = nullptr;
  size_t caller_bytes_ = 0;
};

}  // namespace simt
