// TVM's source includes this for the driver's API, of which an emulated kernel uses nothing.
#pragma once
