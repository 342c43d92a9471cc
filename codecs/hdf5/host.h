// The HDF5 library that called the filter.
//
// The filter links no HDF5 and includes none of its headers. One process may hold several copies of
// HDF5, as h5py and netCDF4 each bring their own, and an identifier means something only to the
// copy that made it. So each callback finds its caller's functions by its own return address. The
// types and numbers here are those of HDF5 1.10 and later.
#pragma once

#include <dlfcn.h>

#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <string>

namespace gpuzarr::hdf5 {

using Id = std::int64_t;  // hid_t

class Host {
 public:
  explicit Host(const void* return_address) {
    Dl_info caller;
    if (dladdr(return_address, &caller))
      library_ = dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
    if (!library_) library_ = dlopen(nullptr, RTLD_LAZY);  // HDF5 is part of the program itself
  }
  ~Host() { dlclose(library_); }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  // Calls HDF5's function of that name, whose parameters have exactly the arguments' types.
  template <class Result = int, class... Arguments>
  Result call(const char* name, Arguments... arguments) const {
    void* const function = dlsym(library_, name);
    if (!function) {
      throw std::runtime_error(std::string("this program's HDF5 does not export ") + name +
                               ", so it can read such datasets, but not create them");
    }
    return reinterpret_cast<Result (*)(Arguments...)>(function)(arguments...);
  }

  // The same for a function that fails with a negative result.
  template <class Result = int, class... Arguments>
  Result checked(const char* name, Arguments... arguments) const {
    const Result result = call<Result>(name, arguments...);
    if (result < 0) throw std::runtime_error(std::string(name) + " failed");
    return result;
  }

  // Adds a message to HDF5's error stack. It is printed too, since HDF5 2 drops what a filter adds
  // while it codes a chunk, and NetCDF and HDF5's own tools hide the stack.
  void report(const char* message) const {
    std::fprintf(stderr, "gpuzarr: %s\n", message);
    using Push = int (*)(Id, const char*, const char*, unsigned, Id, Id, Id, const char*, ...);
    const auto push = reinterpret_cast<Push>(dlsym(library_, "H5Epush2"));
    const Id *kind = id("H5E_ERR_CLS_g"), *major = id("H5E_PLINE_g"), *minor = id("H5E_CALLBACK_g");
    if (!push || !kind || !major || !minor) return;
    push(kDefaultStack, "gpuzarr", "filter", 0, *kind, *major, *minor, "gpuzarr: %s", message);
  }

 private:
  static constexpr Id kDefaultStack = 0;

  const Id* id(const char* name) const { return static_cast<const Id*>(dlsym(library_, name)); }

  void* library_ = nullptr;
};

}  // namespace gpuzarr::hdf5
