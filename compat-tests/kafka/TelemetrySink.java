import java.io.UncheckedIOException;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.metrics.KafkaMetric;
import org.apache.kafka.common.metrics.MetricsReporter;
import org.apache.kafka.server.telemetry.ClientTelemetryExporter;
import org.apache.kafka.server.telemetry.ClientTelemetryExporterProvider;
import org.apache.kafka.shaded.com.google.protobuf.InvalidProtocolBufferException;
import org.apache.kafka.shaded.io.opentelemetry.proto.metrics.v1.MetricsData;

/**
 * A metrics reporter that makes Kafka advertise the client telemetry APIs (KIP-714).
 *
 * <p>It prints {@code telemetry CLIENT_ID CLIENT_INSTANCE_ID NAME} for each metric of a push. A push
 * that does not decode makes it throw, which Kafka reports to the client as INVALID_RECORD.
 */
public final class TelemetrySink implements MetricsReporter, ClientTelemetryExporterProvider {
  @Override
  public ClientTelemetryExporter clientTelemetryExporter() {
    return (context, payload) -> {
      try {
        var client = context.authorizableRequestContext().clientId() + " " + payload.clientInstanceId();
        MetricsData.parseFrom(payload.data()).getResourceMetricsList().stream()
            .flatMap(resource -> resource.getScopeMetricsList().stream())
            .flatMap(scope -> scope.getMetricsList().stream())
            .forEach(metric -> System.out.println("telemetry " + client + " " + metric.getName()));
      } catch (InvalidProtocolBufferException e) {
        throw new UncheckedIOException(e);
      }
    };
  }

  @Override
  public void configure(Map<String, ?> settings) {}

  @Override
  public void init(List<KafkaMetric> metrics) {}

  @Override
  public void metricChange(KafkaMetric metric) {}

  @Override
  public void metricRemoval(KafkaMetric metric) {}

  @Override
  public void close() {}
}
