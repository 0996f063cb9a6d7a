# `cmake --install`, and the Debian package that `cpack` makes.
set(here ${CMAKE_CURRENT_LIST_DIR})

install(TARGETS tarry DESTINATION bin)
install(FILES ${here}/sysusers.conf DESTINATION lib/sysusers.d RENAME tarry.conf)
install(FILES ${here}/tmpfiles.conf DESTINATION lib/tmpfiles.d RENAME tarry.conf)
install(FILES config/tarry.yaml ${here}/monitoring/alerts.yaml ${here}/monitoring/grafana.json DESTINATION share/tarry)
install(DIRECTORY docs/ DESTINATION share/doc/tarry)

# These are built into the program, and their licences ask that their notices go with it. Like the code itself, the
# notices come from the system's packages.
foreach(package libabsl-dev libcli11-dev libjs-chart.js)
  find_file(TARRY_NOTICE_${package} copyright PATHS /usr/share/doc/${package} NO_DEFAULT_PATH
            DOC "The licence of ${package}" REQUIRED)
  install(FILES ${TARRY_NOTICE_${package}} DESTINATION share/doc/tarry/licenses RENAME ${package}.txt)
endforeach()
# Chart.js bundles a library whose holder only its banners name.
file(STRINGS ${TARRY_CHART_JS} banners REGEX "^ \\* ")
list(JOIN banners "\n" banners)
file(WRITE ${PROJECT_BINARY_DIR}/generated/chart.js-holders.txt
     "The dashboard contains these, under the terms in libjs-chart.js.txt:\n${banners}\n")
install(FILES ${PROJECT_BINARY_DIR}/generated/chart.js-holders.txt DESTINATION share/doc/tarry/licenses)

configure_file(${here}/tarry.1 generated/tarry.1 COPYONLY)
file(ARCHIVE_CREATE OUTPUT ${PROJECT_BINARY_DIR}/generated/tarry.1.gz PATHS ${PROJECT_BINARY_DIR}/generated/tarry.1
     FORMAT raw COMPRESSION GZip)
install(FILES ${PROJECT_BINARY_DIR}/generated/tarry.1.gz DESTINATION share/man/man1)

# The unit names the program by its full path, and the prefix is known only at install time.
install(FILES ${here}/tarry.service DESTINATION lib/systemd/system)
install(CODE [[
  get_filename_component(prefix "${CMAKE_INSTALL_PREFIX}/" ABSOLUTE)
  set(unit_file "$ENV{DESTDIR}${prefix}/lib/systemd/system/tarry.service")
  file(READ "${unit_file}" unit)
  string(REPLACE "=/usr/bin/tarry" "=${prefix}/bin/tarry" unit "${unit}")
  file(WRITE "${unit_file}" "${unit}")
]])

# Only the package writes to /etc, since dpkg keeps an operator's changes and `cmake --install` would not.
install(FILES config/tarry.yaml DESTINATION /etc/tarry COMPONENT conffiles EXCLUDE_FROM_ALL)
set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} tarry ALL / ${PROJECT_BINARY_DIR} tarry conffiles /)

set(CPACK_GENERATOR DEB)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT "The tarry maintainers")
set(CPACK_PACKAGE_DESCRIPTION "A sidecar that holds AMQP 0-9-1 publishes with a delay on disk, and sends
them to a stock RabbitMQ when they are due. Removing or purging the package
keeps the messages in /var/lib/tarry.")
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
    OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# procps has the unit's /bin/kill.
set(CPACK_DEBIAN_PACKAGE_DEPENDS
    "procps, systemd | systemd-standalone-sysusers, systemd | systemd-standalone-tmpfiles")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS rabbitmq-server)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${here}/deb/conffiles ${here}/deb/postinst ${here}/deb/prerm ${here}/deb/postrm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
