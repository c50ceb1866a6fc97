//! Netkiln's lowering: fusion, schedules, weight packing, memory plan and entry points.
