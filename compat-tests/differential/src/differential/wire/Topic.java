package differential.wire;

import org.apache.kafka.common.Uuid;

/** Given for a topic name in a request, this also fills the topic id in versions that have one. */
public record Topic(String name, Uuid id) {
    @Override
    public String toString() {
        return name;
    }
}
