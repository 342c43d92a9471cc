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
  // The fiber's next turn starts `entry`, which must not return. Each fiber has its own `number`.
  void reset(void (*entry)(), [[maybe_unused]] unsigned number) {
    char* const end = stack_.get() + kStackBytes;
#ifdef SIMT_FAST_SWITCH
    if (own_) forget_frames(static_cast<char*>(own_), end);
    // Stacks that began at the same place in a page would evict each other from the caches.
    void** top = reinterpret_cast<void**>(end - number * 5 % 64 * 64);
    top[-1] = nullptr;
    top[-2] = reinterpret_cast<void*>(entry);
    own_ = top - 8;  // below the return address lie the six saved registers
#else
    forget_frames(stack_.get(), end);
    getcontext(&own_);
    own_.uc_stack.ss_sp = stack_.get();
    own_.uc_stack.ss_size = kStackBytes;
    makecontext(&own_, entry, 0);
#endif
  }

  // Runs this fiber, and those that it hands over to, until one of them suspends.
  void resume() {
    caller_stack_ = nullptr;
    announce(stack_.get(), kStackBytes);
    swap(caller_, own_);
    arrive(nullptr, nullptr);
  }

  // The first thing that `entry` does.
  void entered() {
    if (caller_stack_) arrive(nullptr, nullptr);
    else arrive(&caller_stack_, &caller_bytes_);
  }

  // Going straight to a fiber that waits in the same code lets the processor predict its returns.
  void hand_over(Fiber& next) {
    if (&next == this) return;
    announce(next.stack_.get(), kStackBytes);
    swap(own_, next.own_);
    entered();
  }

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
  static void forget_frames(char* begin, char* end) {
    __asan_unpoison_memory_region(begin, end - begin);
  }
#else
  static void announce(const void*, size_t) {}
  static void arrive(const void**, size_t*) {}
  static void forget_frames(char*, char*) {}
#endif

  std::unique_ptr<char[]> stack_{new char[kStackBytes]};
  Context own_{};
  static inline Context caller_;
  static inline const void* caller_stack_;
  static inline size_t caller_bytes_;
};

}  // namespace simt
