<?xml version="1.0" encoding="UTF-8"?>
<!-- Pins the two Java clients. The harness compiles Driver.java against each profile. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>ottla.compat</groupId>
  <artifactId>java-driver</artifactId>
  <version>0</version>
  <packaging>pom</packaging>

  <profiles>
    <profile>
      <id>java-4</id>
      <properties>
        <kafka.version>4.4.0</kafka.version>
      </properties>
    </profile>
    <profile>
      <id>java-2</id>
      <properties>
        <kafka.version>2.8.2</kafka.version>
      </properties>
    </profile>
  </profiles>

  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId>
      <artifactId>kafka-clients</artifactId>
      <version>${kafka.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
