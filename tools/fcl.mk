# make fcl-peer MESHES='a.ply ball'   times collisions and distances against FCL: see fcl_peer.cpp. It needs libfcl-dev,
#                                     and the speedtest's libraries to read the files.

.PHONY: fcl-peer

FCL_FLAGS = $(patsubst -I%,-isystem %,$(shell pkg-config --cflags-only-I fcl))
FCL_PEER_SOURCES = support/tiny_bvh.c support/scene.c support/camera.c $(wildcard support/load/*.c)

fcl-peer: $(BUILD)/fcl_peer
	$< $(MESHES)

# Some of FCL's templates are compiled here, so they get the flags of a release.
$(BUILD)/fcl_peer.o: tools/fcl_peer.cpp
	@mkdir -p $(@D)
	$(CXX) -std=c++14 $(WARNINGS) -O3 -DNDEBUG -I. $(FCL_FLAGS) -c $< -o $@

$(BUILD)/fcl_peer: $(BUILD)/fcl_peer.o $(FCL_PEER_SOURCES:%.c=$(SPEEDTEST_DIR)/%.o) $(OBJ_READER)
	$(CXX) $^ $(SPEEDTEST_LIBS) $(shell pkg-config --libs fcl) -o $@
