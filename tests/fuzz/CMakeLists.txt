# scripts/fuzz builds and runs these. They take only the sources that they reach, so that they build quickly.
file(GLOB reached CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/proto/*.cpp ${PROJECT_SOURCE_DIR}/daemon/proxy/*.cpp)
list(FILTER reached EXCLUDE REGEX "/(connection|proxy)\\.cpp$")
foreach(source config/router daemon/intake/forwards daemon/intake/headers daemon/intake/intake daemon/log
        daemon/release/channel daemon/release/sender daemon/rights/exchanges daemon/rights/prober
        daemon/rights/question daemon/storage/delayed_exchanges daemon/text store/id store/message
        tests/unit/simulation/broker)
  list(APPEND reached ${PROJECT_SOURCE_DIR}/${source}.cpp)
endforeach()

add_executable(fuzz main.cpp ${reached})
target_link_libraries(fuzz PRIVATE spdlog::spdlog)
target_precompile_headers(fuzz PRIVATE <algorithm> <deque> <filesystem> <functional> <map> <memory> <set> <variant>)
target_compile_options(fuzz PRIVATE -fsanitize=fuzzer)
target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
