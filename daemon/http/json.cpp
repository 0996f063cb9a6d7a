#include <boost/json/serialize.hpp>

#include "daemon/http/handler.hpp"
#include "daemon/text.hpp"

namespace tarry::http {

Response error_response(unsigned status, std::string_view text) {
  return {.status = status, .body = boost::json::serialize(boost::json::object{{"error", printable(text)}}) + "\n"};
}

}  // namespace tarry::http
