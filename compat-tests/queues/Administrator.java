import com.fasterxml.jackson.databind.JsonNode;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.ListShareGroupOffsetsSpec;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.admin.ShareGroupDescription;
import org.apache.kafka.common.ElectionType;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;

/** The admin calls of {@link Remote}. A call that takes an offset is about partition 0. */
final class Administrator {
  private final Admin admin;

  Administrator(String bootstrap) {
    admin = Admin.create(Map.of("bootstrap.servers", bootstrap));
  }

  Object call(String call, JsonNode request) throws ExecutionException, InterruptedException {
    String group = request.path("group").asText();
    String topic = request.path("topic").asText();
    var partition = new TopicPartition(topic, 0);
    long offset = request.path("offset").asLong();
    Map<String, String> settings = Remote.textFields(request.path("settings"));
    return switch (call) {
      case "create-topic" -> {
        var count = Optional.of(request.get("partitions").asInt());
        var created = new NewTopic(topic, count, Optional.empty()).configs(settings);
        yield admin.createTopics(List.of(created)).all().get();
      }
      case "configure-topic" -> configure(ConfigResource.Type.TOPIC, topic, settings);
      case "configure-group" -> configure(ConfigResource.Type.GROUP, group, settings);
      case "group-settings" -> groupSettings(group);
      case "delete-records" ->
          admin.deleteRecords(Map.of(partition, RecordsToDelete.beforeOffset(offset))).all().get();
      case "elect-preferred" ->
          admin.electLeaders(ElectionType.PREFERRED, null).partitions().get().size();
      case "list-groups" -> listGroups();
      case "describe" ->
          describe(admin.describeShareGroups(List.of(group)).all().get().get(group));
      case "offsets" -> offsets(group);
      case "alter-offset" ->
          admin.alterShareGroupOffsets(group, Map.of(partition, offset)).all().get();
      case "delete-offsets" -> admin.deleteShareGroupOffsets(group, Set.of(topic)).all().get();
      case "delete-group" -> admin.deleteShareGroups(List.of(group)).all().get();
      default -> throw new IllegalArgumentException(call);
    };
  }

  private Void configure(ConfigResource.Type type, String name, Map<String, String> settings)
      throws ExecutionException, InterruptedException {
    List<AlterConfigOp> changes = new ArrayList<>();
    settings.forEach(
        (key, value) ->
            changes.add(new AlterConfigOp(new ConfigEntry(key, value), AlterConfigOp.OpType.SET)));
    var resource = new ConfigResource(type, name);
    return admin.incrementalAlterConfigs(Map.of(resource, changes)).all().get();
  }

  private Map<String, String> groupSettings(String group)
      throws ExecutionException, InterruptedException {
    var resource = new ConfigResource(ConfigResource.Type.GROUP, group);
    Map<String, String> settings = new TreeMap<>();
    for (var entry : admin.describeConfigs(List.of(resource)).all().get().get(resource).entries()) {
      settings.put(entry.name(), entry.value());
    }
    return settings;
  }

  /** Returns the type of each group. */
  private Map<String, String> listGroups() throws ExecutionException, InterruptedException {
    Map<String, String> types = new TreeMap<>();
    for (var listing : admin.listGroups().all().get()) {
      types.put(listing.groupId(), listing.type().orElseThrow().toString());
    }
    return types;
  }

  private static Map<String, Object> describe(ShareGroupDescription group) {
    Map<String, List<String>> members = new TreeMap<>();
    for (var member : group.members()) {
      var assigned = member.assignment().topicPartitions().stream().map(TopicPartition::toString);
      members.put(member.clientId(), assigned.sorted().toList());
    }
    return Map.of(
        "state", group.groupState().toString(),
        "coordinator", group.coordinator().id(),
        "members", members);
  }

  /** Returns the start offset and the lag of each partition that has a start offset. */
  private Map<String, List<Long>> offsets(String group)
      throws ExecutionException, InterruptedException {
    var listing = admin.listShareGroupOffsets(Map.of(group, new ListShareGroupOffsetsSpec()));
    Map<String, List<Long>> offsets = new TreeMap<>();
    for (var entry : listing.partitionsToOffsetInfo(group).get().entrySet()) {
      var info = entry.getValue();
      if (info != null) {
        offsets.put(entry.getKey().toString(), List.of(info.startOffset(), info.lag().orElse(-1L)));
      }
    }
    return offsets;
  }
}
