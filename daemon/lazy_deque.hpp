#pragma once

#include <boost/container/deque.hpp>

namespace tarry {

// std::deque takes over half a kilobyte while it is empty, and an idle client has several.
template <typename Value>
using LazyDeque = boost::container::deque<Value>;

}  // namespace tarry
