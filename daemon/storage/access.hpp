#pragma once

#include <exception>

#include "store/store.hpp"

namespace tarry::storage {

// The way to use the store from the network thread.
class Access {
 public:
  virtual ~Access() = default;

  // Runs `job` on the store's thread, then `done`, with what `job` threw, on the network thread. Commits and releases
  // wait meanwhile, so a job takes a few milliseconds at most. `job` is destroyed on the store's thread.
  virtual void run(std::function<void(store::Store&)> job, std::function<void(std::exception_ptr)> done) = 0;
};

}  // namespace tarry::storage
