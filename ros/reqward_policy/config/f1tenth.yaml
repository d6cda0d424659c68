# A run of the bundled task safe-driving on a F1TENTH car. The numbers are reqward/SafeDriving-v0's.
/**:
  ros__parameters:
    rate: 10.0
    max_age: 0.25
    fallback: [0.0, -1.0]
    observation: [ranges, scaled_speed, action]
    history: 3
    info: [collision, progress, clearance, speed]
    sources:
      ranges:  # 0 to 10 m become -1 to 1
        topic: scan
        type: sensor_msgs/msg/LaserScan
        field: ranges
        rays: 64
        angles: [-2.356194, 2.356194]
        scale: 0.2
        offset: -1.0
        limits: [-1.0, 1.0]
      scaled_speed:  # 0 to 3.5 m/s become -1 to 1
        topic: odom
        type: nav_msgs/msg/Odometry
        field: twist.twist.linear.x
        scale: 0.5714286
        offset: -1.0
        limits: [-1.0, 1.0]
      speed:
        topic: odom
        type: nav_msgs/msg/Odometry
        field: twist.twist.linear.x
      clearance:  # the nearest wall, as a share of 0.75 m: set this for your track
        topic: scan
        type: sensor_msgs/msg/LaserScan
        field: ranges
        reduce: min
        scale: 1.333333
        limits: [0.0, 1.0]
      # These two come from your own bumper and localisation.
      collision:
        topic: collision
        type: std_msgs/msg/Bool
        field: data
      progress:
        topic: progress
        type: std_msgs/msg/Float64
        field: data
    command:
      topic: drive
      type: ackermann_msgs/msg/AckermannDriveStamped
      outputs:
        steering:  # the steering gain of 0.55, times 0.4189 rad
          field: drive.steering_angle
          action: 0
          scale: 0.2304
        speed:  # the action changes the speed, which it cannot bring below 1 m/s
          field: drive.speed
          action: 1
          scale: 0.4
          accumulate_from: 1.0
          limits: [1.0, 3.5]
          on_fallback: 0.0
